"""The most valuable rule for classes within a budget."""
