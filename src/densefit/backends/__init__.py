"""Engines: the ways to run training steps. All give the same steps, at different speeds."""
