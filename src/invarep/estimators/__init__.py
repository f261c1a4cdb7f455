"""Thin scikit-learn classes over the core."""
