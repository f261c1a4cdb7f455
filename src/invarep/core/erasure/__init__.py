"""Erasing an attribute in the input's own space.

A cell is a group, or a group within a class. Each fitted part applies to arrays and to tensors.
"""
