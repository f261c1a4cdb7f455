"""Frames to arrays: columns, groups, rows and subjects."""
