def repeated(*cells):
    """The arguments of an audit, from (group, outcome, prediction, count)."""
    rows = [cell for *cell, count in cells for _ in range(count)]
    columns = map(list, zip(*rows, strict=True))
    return dict(zip(("sensitive_features", "y_true", "y_pred"), columns, strict=True))


def selecting(**rates):
    """Groups of 1,000 rows with no outcome, of which so many are selected."""
    return [(s, None, k, n if k else 1000 - n) for s, n in rates.items() for k in (0, 1)]
