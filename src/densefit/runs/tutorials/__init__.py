"""Repeating the experiments of the two classic tutorials that densefit grew from."""
