"""The real tables that densefit is compared on, each with its test rows fixed once and for all."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split


class Labelled(NamedTuple):
    inputs: pd.DataFrame
    labels: pd.Series | pd.DataFrame


def names(kind: str) -> list[str]:
    return sorted(path.name.split(".")[0] for path in folder(kind).glob("*.csv.gz"))


def read(kind: str, name: str, split: int = 0) -> tuple[Labelled, Labelled]:
    """Return the training rows and the test rows. Tuning may use only the first."""
    frame = pd.read_csv(folder(kind) / f"{name}.csv.gz")
    targets = list(frame.filter(regex="^label_")) if kind == "multilabel" else frame.columns[-1]
    rows = Labelled(frame.drop(columns=targets), frame[targets])
    return quarter_off(rows, seed=split, by_class=kind in ("classification", "text"))


def quarter_off(rows: Labelled, seed: int, by_class: bool) -> tuple[Labelled, Labelled]:
    strata = rows.labels if by_class else None
    places = train_test_split(
        np.arange(len(rows.inputs)), test_size=0.25, random_state=seed, stratify=strata
    )
    kept, held = (Labelled(rows.inputs.iloc[each], rows.labels.iloc[each]) for each in places)
    return kept, held


def folder(kind: str) -> Path:
    return Path(os.environ["DENSEFIT_DATA"], "suite", kind)
