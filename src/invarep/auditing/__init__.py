"""The utility and the gaps of anyone's predictions."""
