"""Arrays in, arrays out: feature maps, moments, the spectrum and what refines it."""
