"""A data set made ready for training: encoded, checked for leaks, and split."""
