"""Frozen fitted models and their file. Nothing here imports scikit-learn."""
