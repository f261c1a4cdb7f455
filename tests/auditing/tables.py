def repeated(*cells):
    """The arguments of an audit, from (group, outcome, prediction, count)."""
    rows = [cell for *cell, count in cells for _ in range(count)]
    columns = map(list, zip(*rows, strict=True))
    return dict(zip(("sensitive_features", "y_true", "y_pred"), columns, strict=True))
