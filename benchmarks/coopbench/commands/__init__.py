"""One module per command. Each imports its dependencies only when the command runs."""
