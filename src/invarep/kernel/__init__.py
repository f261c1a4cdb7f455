"""Arrays in, arrays out: feature maps, moments, ridge regression and Theorem 5."""
