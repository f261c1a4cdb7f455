"""How `InvariantEncoder` is fitted."""
