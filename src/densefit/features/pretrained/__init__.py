"""Frozen pretrained encoders, from a model hub or a folder. They need the `pretrained` extra."""
