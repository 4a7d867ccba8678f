"""Earlier names, until their callers have moved."""

from densefit.training.checkpoint import CHECKPOINT_FILE, Checkpoint, load_checkpoint

__all__ = ["CHECKPOINT_FILE", "Checkpoint", "load_checkpoint"]
