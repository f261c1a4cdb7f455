"""Probes: models that try to read the sensitive attribute from a representation."""
