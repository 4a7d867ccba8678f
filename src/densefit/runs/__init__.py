"""From the user's data to a finished run: folders, checkpoints and `train`."""
