"""The public environment interfaces, each a thin view of a `Batch` of worlds."""
