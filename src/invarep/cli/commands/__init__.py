"""One file for each subcommand, imported only when it is run, so that --help is quick."""
