"""The random intercepts of groups that were not in the training data."""
