"""The most valuable table of points within a budget."""
