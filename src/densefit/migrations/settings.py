"""Migrations of settings, as a config file, a checkpoint or a study holds them."""

from densefit.support.archive import Content

# Under these, data is read and split as it was for the checkpoints and studies of format 1.
FORMAT_1_SETTINGS = {"task": "classification", "audit": False, "folds": 1}

_COMPANION_DIFFERED_IN = (
    "hidden", "activation", "batch_norm", "dropout", "bins", "text", "optimiser", "learning_rate",
    "momentum", "weight_decay", "steps", "check_every", "patience", "averaging",
)  # fmt: skip


def upgraded_settings(stored: Content) -> Content:
    """Format 2 had `companion`, a switch for a second network that differed in fixed settings."""
    settings = dict(stored)
    if (companion := settings.pop("companion", None)) is not None:
        settings["diversify"] = list(_COMPANION_DIFFERED_IN) if companion else []
        settings["members"] = ["smooth"] * companion
    return settings
