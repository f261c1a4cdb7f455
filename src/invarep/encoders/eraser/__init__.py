"""How `ConceptEraser` is fitted."""
