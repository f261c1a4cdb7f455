"""The path of `FairRegressor`."""
