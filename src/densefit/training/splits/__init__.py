"""Making raw data ready for training: encoding it, looking for leaks, and splitting it."""
