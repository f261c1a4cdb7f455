"""The path of `FairScorecard`: the most valuable table of points within a budget."""
