"""`densefit.train`: from the user's data to a model, its metrics and a run folder."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from densefit.data.raw_dataset import RawDataset
from densefit.model.model import MODEL_FILE
from densefit.model.settings.config import Config, make_config
from densefit.model.settings.keywords import Settings
from densefit.net import Block
from densefit.runs.checkpoint import Checkpoint, Circumstances, load_checkpoint
from densefit.runs.folder import Destination
from densefit.runs.sources import Sources
from densefit.runs.steps import Keeper, announce, conclude, fit_with_progress
from densefit.support.errors import DensefitError
from densefit.support.files import PathLike
from densefit.support.notices import notify
from densefit.training.clock import Clock
from densefit.training.fit import TrainedModel
from densefit.training.hooks import Augment, Callback, CustomComponents
from densefit.training.recipes import resolve_machine
from densefit.training.splits.dataset import Dataset
from densefit.training.splits.prepare import prepare


def train(
    data: object = None,
    labels: object = None,
    *,
    validation_data: object = None,
    test: object = None,
    sample_weight: object = None,
    groups: object = None,
    config: Config | PathLike | None = None,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    resume: PathLike | None = None,
    report: bool | None = None,
    progress: bool = True,
    cluster: str | None = None,
    callbacks: Sequence[Callback] = (),
    augment: Augment | None = None,
    blocks: Sequence[Block] | None = None,
    **keywords: Unpack[Settings],
) -> TrainedModel:
    """Train a model of classes, numbers or sets of labels.

    densefit reads the data, holds rows out for validation, chooses the settings that are left open,
    trains the networks and calibrates their answers.

    ```python
    model = densefit.train("penguins.csv", target="species")
    print(model.metrics["validation"]["accuracy"])
    model.save("penguins.safetensors")
    ```

    Args:
        data: A data set's name, a path, a database's URL, a data frame, or inputs for `labels`.
        labels: What to predict for each row, if `data` does not hold it.
        validation_data: Rows to validate on, in place of rows held out from `data`. They come in
            the same forms, with arrays as a pair (inputs, labels).
        test: Rows to score the finished model on, in the same forms.
        sample_weight: A weight for each row. A row of weight k counts as k rows.
        groups: A value for each row. Rows that share one stay on one side of every split.
        config: A `Config` or a TOML file. Any `keywords` override it.
        out: A run folder to write, or True for a new one under `runs/`. Without it, nothing is
            written.
        overwrite: Whether to replace a run that `out` already holds.
        resume: The folder of an interrupted run to carry on. Pass again only data that came from
            memory, and any code of your own.
        report: False leaves the HTML report out of the run folder.
        progress: Whether to show a summary and a progress bar, in a terminal or a notebook.
        cluster: The address of a Dask scheduler, whose workers then train a table's networks.
        callbacks: Functions of `(entry, network)`, which are called at each evaluation with its
            entry in the history. Training ends if one returns True.
        augment: A function of `(rows, random)` that returns altered rows to train on.
        blocks: Your own hidden layers, written against `densefit.net`.
        **keywords: Any field of `Config`, such as `target`, `time` or `hidden`. `initialiser`,
            `activation` and `loss` may also be your own code.

    Returns:
        The trained model.

    Raises:
        DensefitError: The data or the settings cannot be used.
        DivergedError: The loss blew up.
        UnreachableError: No threshold meets `decide`. The error holds the model.
        Interrupted: Ctrl-C was pressed. The error holds the best model so far.
    """
    custom, settings = CustomComponents.part_from(
        {**keywords} | {"callbacks": callbacks, "augment": augment, "blocks": blocks}
    )
    sources, checkpoint = Sources(data, labels, validation_data, test, sample_weight, groups), None
    if resume is None:
        destination = Destination(out, overwrite, sources.paths, config)
        config = make_config(config, **settings | custom.settings)
    elif config or out or settings:
        raise DensefitError("a resumed run keeps its own settings and folder; give no others")
    else:
        checkpoint = load_checkpoint(Path(resume))
        config, sources = checkpoint.config, _resumed_sources(checkpoint, sources, custom)
        destination = Destination(resume, True, sources.paths)
        report = checkpoint.circumstances.report if report is None else report

    config, report = custom.settled(config), report is not False
    resolve_machine(config)  # These two refuse what is impossible before any long read.
    destination.refuse_if_taken()
    raw = sources.read(config, may_sample=True)
    states = checkpoint.states if checkpoint else {}
    _import_libraries(config, raw)
    clock = Clock(max((state.seconds for state in states.values()), default=0.0))
    dataset = prepare(raw, config, sources.apart)
    del raw  # A table's cells take more room than its encoded rows.
    if checkpoint and not _can_carry_on(checkpoint.circumstances, dataset, resume):
        states, clock = {}, Clock()
    announce(dataset.notes, progress)

    with destination.open(dataset.name) as folder:
        keeper = None
        if folder:
            spares = (
                checkpoint.circumstances.spares_model
                if checkpoint
                else (folder / MODEL_FILE).exists()
            )
            prints = dataset.fingerprint, dataset.test_fingerprint
            keeper = Keeper(
                folder, Circumstances(sources.locations(), *prints, custom.roles, report, spares)
            )
        model = fit_with_progress(dataset, config, custom, progress, keeper, clock, states, cluster)
        conclude(model, dataset, folder, report)
    return model


def _import_libraries(config: Config, raw: RawDataset) -> None:
    """A time budget does not cover loading libraries, so those that load on first use load now."""
    names = ["pandas", "scipy.optimize", "scipy.sparse.csgraph", "scipy.special"]
    names += ["sklearn.ensemble"] * bool(raw.columns)  # It tests a table for change over time.
    for name in names if config.time else ():
        if importlib.util.find_spec(name):  # Arrow imports pandas, if that is installed.
            importlib.import_module(name)


def _resumed_sources(checkpoint: Checkpoint, given: Sources, custom: CustomComponents) -> Sources:
    before = checkpoint.circumstances
    if changed := set(before.own_roles) ^ set(custom.roles):
        raise DensefitError(f"resume with the same {changed.pop()} that the run started with")
    if given.data is None and not before.locations:
        raise DensefitError("this run's data came from memory; pass it again, with resume=")
    again = {name: source for name, source in given._asdict().items() if source is not None}
    return Sources(**before.locations | again)


def _can_carry_on(before: Circumstances, dataset: Dataset, folder: object) -> bool:
    """Whether the checkpoint's weights belong to these rows. Other data is refused."""
    is_same = before.fingerprint == dataset.fingerprint
    if before.is_from_earlier_release:
        if not is_same:
            notify(
                f"The run in {folder} was stopped by an earlier release, which read or split the "
                "data differently, or the data has changed. It starts again with its own settings"
            )
        return is_same
    if not is_same or before.test_fingerprint != dataset.test_fingerprint:
        what = "test data" if is_same else "data"
        raise DensefitError(f"the {what} has changed since the run in {folder} was stopped")
    return True
