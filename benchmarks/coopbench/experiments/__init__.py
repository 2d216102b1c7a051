"""The definition of an experiment: its file, its tasks and agents, and its plan."""
