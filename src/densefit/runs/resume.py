"""Making sure that a stopped run carries on with the same data and the same code."""

from pathlib import Path

from densefit.model.model import MODEL_FILE
from densefit.runs.user_data import UserData
from densefit.support.errors import DensefitError
from densefit.support.notices import notify
from densefit.training.checkpoint import Checkpoint, CheckpointWriter, RunSetup
from densefit.training.hooks import CustomComponents
from densefit.training.splits.dataset import Dataset


def checkpoint_writer(
    folder: Path,
    user_data: UserData,
    dataset: Dataset,
    custom: CustomComponents,
    report: bool,
    resumed: Checkpoint | None,
) -> CheckpointWriter:
    """A writer whose checkpoints record all that the two functions below need."""
    if resumed:
        spares_model = resumed.setup.spares_model
        states = resumed.states
    else:
        spares_model = (folder / MODEL_FILE).exists()
        states = {}
    setup = RunSetup(
        user_data.locations(),
        dataset.fingerprint,
        dataset.test_fingerprint,
        custom.roles,
        report,
        spares_model,
    )
    return CheckpointWriter(folder, setup, states)


def resumed_data(checkpoint: Checkpoint, again: UserData, custom: CustomComponents) -> UserData:
    """The data that the run started with, apart from any that the user has passed `again`."""
    setup = checkpoint.setup
    if changed := set(setup.own_roles) ^ set(custom.roles):
        raise DensefitError(f"resume with the same {changed.pop()} that the run started with")
    if again.cv is not None and checkpoint.config.cv != "custom":
        raise DensefitError("a resumed run keeps its own folds; give no cv")
    if again.data is None and not setup.locations:
        raise DensefitError("this run's data came from memory; pass it again, with resume=")
    return UserData(**{**setup.locations, **again.given()})


def can_carry_on(checkpoint: Checkpoint, dataset: Dataset, folder: object) -> bool:
    """Whether the checkpoint's weights belong to these rows. Other data is refused."""
    setup = checkpoint.setup
    is_same_data = setup.fingerprint == dataset.fingerprint
    if setup.is_from_earlier_release:
        if not is_same_data:
            notify(
                f"The run in {folder} was stopped by an earlier release, which read or split the "
                "data differently, or the data has changed. It starts again with its own settings"
            )
        return is_same_data
    if not is_same_data and dataset.folds.kind == "user":
        raise DensefitError(
            f"the data or its folds have changed since the run in {folder} was stopped"
        )
    if not is_same_data:
        raise DensefitError(f"the data has changed since the run in {folder} was stopped")
    if setup.test_fingerprint != dataset.test_fingerprint:
        raise DensefitError(f"the test data has changed since the run in {folder} was stopped")
    return True
