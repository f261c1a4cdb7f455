"""Rows to statistics to a path of models."""
