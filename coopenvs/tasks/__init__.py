"""Built-in tasks. Each module or package defines a task's options, rules and scripts."""
