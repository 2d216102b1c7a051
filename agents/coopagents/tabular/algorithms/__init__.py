"""The built-in learners, one per module. They use the same API as a user's learner."""
