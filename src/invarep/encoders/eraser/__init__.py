"""The path of `ConceptEraser`."""
