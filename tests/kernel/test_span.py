import numpy as np
import pytest

from invarep import FairClassifier, FairRegressor, load, save
from invarep.data.rows import Batches
from invarep.estimators.base import fitter_of
from invarep.kernel import choice as span

pytestmark = pytest.mark.filterwarnings("ignore::invarep.InvarepWarning")
X, X_new = np.random.default_rng(0).normal(size=(2, 80, 600)).round(1)
y, s = X[:, :50].sum(axis=1), X[:, 25:75].sum(axis=1) > 0


@pytest.mark.parametrize("kernel", ["linear", "tabular"])
@pytest.mark.parametrize(("kind", "target"), [(FairClassifier, y > 0), (FairRegressor, y)])
def test_a_fit_in_the_span_of_few_rows_is_the_same_on_new_rows(monkeypatch, kernel, kind, target):
    fitter = fitter_of(kind(None, kernel=kernel, regularization=0.1, n_features=16))
    rows, paths = fitter.rows(X, target, s), []
    for few in (span.FEW_COLUMNS, X.shape[1]):
        monkeypatch.setattr(span, "FEW_COLUMNS", few)
        paths.append(fitter.path(Batches(rows.batches)))
    narrow, full = (path.statistics.plan.features.width for path in paths)
    assert full - narrow == 600 - 80
    x = paths[0].statistics.plan.schema.encode(X_new, quiet=True)
    np.testing.assert_allclose(*(path.at(None).projection(x) for path in paths), atol=1e-3)


def test_such_a_model_is_saved(tmp_path):
    model = FairClassifier(None, n_features=16).fit(X, y > 0, sensitive_features=s)
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict_proba(X), model.predict_proba(X))
