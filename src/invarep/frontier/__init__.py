"""Utility against the gap along an estimator's dial."""
