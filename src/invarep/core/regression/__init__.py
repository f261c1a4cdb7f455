"""The regressor of least squared error within a budget."""
