"""Frozen fitted models and their file. Nothing here needs scikit-learn, so serving starts fast."""
