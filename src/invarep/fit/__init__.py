"""What every fit shares: two passes over the rows, leave-out scores and the smoothed dual."""
