"""From sources to a finished run: folders, checkpoints and `train`."""
