import numpy as np

from invarep.auditing.attributes import Attributes, AuditedRows
from invarep.auditing.auditor import Auditor
from invarep.criteria import CRITERIA
from invarep.data.frames import as_frame


def repeated(*cells):
    """The arguments of an audit, from (group, outcome, prediction, count)."""
    rows = [cell for *cell, count in cells for _ in range(count)]
    columns = map(list, zip(*rows, strict=True))
    return dict(zip(("sensitive_features", "y_true", "y_pred"), columns, strict=True))


def selecting(**rates):
    """Groups of 1,000 rows with no outcome, of which so many are selected."""
    return [(s, None, k, n if k else 1000 - n) for s, n in rates.items() for k in (0, 1)]


def auditor_of(y, s, classes=None, *, training=None, balanced=False, min_group_size=30, **options):
    """As a frontier makes one. By default the classes are y's, and 1 is the favourable one."""
    if classes is None:
        labels = [] if y is None else [label for label in np.unique(y).tolist() if label == label]
        classes = labels if len(labels) <= 20 else []

    def read(y, s, weights=None, weight_type="auto", subjects=None):
        favorable = 1 if classes else None
        frame = as_frame(s, "sensitive_features")
        return AuditedRows.read(y, frame, list(classes), favorable, weights, weight_type, subjects)

    criterion = CRITERIA[options.pop("criterion", "demographic_parity")]
    rows, training = read(y, s, **options), training and read(*training)
    attributes = Attributes.of(rows, {}, min_group_size, None, True, training)
    return Auditor(attributes, criterion, balanced, 0.8, 0)
