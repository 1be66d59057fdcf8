"""The command line: argument handling and presentation only."""
