"""The path of `InvariantEncoder`."""
