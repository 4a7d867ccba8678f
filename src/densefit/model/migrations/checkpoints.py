"""Migrations of a checkpoint."""

import numpy as np

from densefit.model.migrations.settings import FORMAT_1_SETTINGS, upgraded_settings
from densefit.support.archive import Content

# Networks from this number on were only scored, on splits that the fingerprint does not cover.
_FIRST_NESTED_NUMBER = 100_000


def _from_format_1(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    for check in old["loop"]["findings"]["history"]:
        check["validation_score"] = check["validation_accuracy"]
        check["score_name"] = None if check["validation_loss"] is None else "accuracy"
    circumstances = old | {
        "test_fingerprint": None,
        "own_roles": ["augment"] if old["has_own_augmentation"] else [],
        "report": True,
        "spares_model": False,
    }
    return {
        "config": old["config"] | FORMAT_1_SETTINGS,
        "states": {"0": old["loop"]},
        "circumstances": circumstances,
    }


def _from_format_2(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    circumstances = old["circumstances"] | {"is_from_earlier_release": True}
    config = upgraded_settings(old["config"]) | {"precision": "float32"}
    return old | {"config": config, "circumstances": circumstances}


def _from_format_3(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    """Keep the networks that today's run would train in the same way. The others start again."""
    config = upgraded_settings(old["config"])
    end = _FIRST_NESTED_NUMBER
    if config.get("members"):
        # The further designs have changed. The first design's networks come before theirs.
        end = config["folds"] if config.get("folds") else 1
        if config.get("time") and not config.get("steps"):
            end = 0  # Beside further designs, the first is no longer timed.
    states = {number: state for number, state in old["states"].items() if int(number) < end}
    circumstances = old["circumstances"] | {"is_from_earlier_release": True}
    return {"config": config, "states": states, "circumstances": circumstances}


CHECKPOINT_MIGRATIONS = {1: _from_format_1, 2: _from_format_2, 3: _from_format_3}
