"""Training loops, and the base classes of the learners that they train in batches."""
