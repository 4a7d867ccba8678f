"""Migrations of a checkpoint."""

import numpy as np

from densefit.migrations.settings import FORMAT_1_SETTINGS, upgraded_settings
from densefit.support.archive import Content


def _from_format_1(old: Content, _tensors: dict[str, np.ndarray]) -> Content:
    for check in old["loop"]["findings"]["history"]:
        check["validation_score"] = check["validation_accuracy"]
        check["score_name"] = None if check["validation_loss"] is None else "accuracy"
    circumstances = old | {
        "test_fingerprint": None,
        "own_roles": ["augment"] * old["has_own_augmentation"],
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


CHECKPOINT_MIGRATIONS = {1: _from_format_1, 2: _from_format_2}
