"""Fitted transforms and augmentation: from raw rows to float32 batches."""
