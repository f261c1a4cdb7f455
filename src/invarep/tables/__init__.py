"""Files to typed columns to arrays."""
