"""Frames to arrays: schema, labels and batches."""
