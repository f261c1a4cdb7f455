"""What can be read of the sensitive attribute from a representation or a column."""
