"""Measures of dependence and of gaps between groups."""
