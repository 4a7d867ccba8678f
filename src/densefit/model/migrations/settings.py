"""Migrations of settings, as a config file, a checkpoint or a study holds them."""

from densefit.support.archive import Content

# Under these, data is read and split as it was for the checkpoints and studies of format 1.
FORMAT_1_SETTINGS = {"task": "classification", "audit": False, "folds": 1}

_COMPANION_DIFFERED_IN = (
    "hidden", "activation", "batch_norm", "dropout", "bins", "optimiser", "learning_rate",
    "momentum", "weight_decay", "steps", "check_every", "patience", "averaging",
)  # fmt: skip
# Before format 4, a config file had no version. Every run recorded all of these, and nobody would
# write them.
_ALWAYS_RECORDED = (
    "recipe", "seed", "threads", "backend", "hidden", "activation", "batch_norm", "optimiser",
    "square_momentum", "warm_up", "shuffle", "check_every", "calibrate",
)  # fmt: skip
_IMPLIED_BEFORE_FORMAT_4 = {"generated": 0, "gate_pace": 2.0, "min_frequency": 2}


def upgraded_settings(stored: Content) -> Content:
    """Settings of today's format come back unchanged."""
    settings = dict(stored)
    if settings.pop("format", None):  # Only a run's config file has this, since format 4.
        return settings
    # Format 2 had a switch for a second network that differed in fixed settings.
    companion = settings.pop("companion", None)
    if companion is not None:
        settings["diversify"] = list(_COMPANION_DIFFERED_IN) if companion else []
        settings["members"] = ["smooth"] if companion else []
    # Since format 4, each design says for itself whether it reads the text.
    if isinstance(settings.get("diversify"), list):
        settings["diversify"] = [name for name in settings["diversify"] if name != "text"]

    is_from_a_run = all(settings.get(name) is not None for name in _ALWAYS_RECORDED)
    if is_from_a_run and settings.get("gates") is None:
        settings |= _implied_before_gates(settings)
    if is_from_a_run and settings.get("generated") is None:
        settings |= _IMPLIED_BEFORE_FORMAT_4
    return settings


def _implied_before_gates(recorded: Content) -> Content:
    """What an earlier run left unsaid, and today's recipe would choose otherwise."""
    implied: Content = {"gates": False, "folds": 1}
    if recorded["optimiser"] == "muon":
        implied |= {"muon_units": 32, "muon_decay": recorded.get("weight_decay")}
    return {name: value for name, value in implied.items() if recorded.get(name) is None}
