"""What each subcommand does, from a file and the user's choices to a result."""
