"""Frozen encoders from a model hub or a folder, under the `pretrained` extra."""
