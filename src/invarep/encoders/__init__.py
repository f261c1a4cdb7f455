"""How each encoder is fitted, from the statistics to its frozen form."""
