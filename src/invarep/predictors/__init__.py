"""How each predictor is fitted, from the statistics to its frozen form."""
