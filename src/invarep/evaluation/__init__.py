"""Measuring models on held-out rows: frontier, audit and leakage."""
