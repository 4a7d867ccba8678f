"""`densefit.update`: from a trained model and new rows to a new model."""

import json
from pathlib import Path
from typing import Unpack

import msgspec

from densefit.data.sources import load_dataset
from densefit.features.tables.extension import new_category_features
from densefit.features.tables.schema import TableSchema
from densefit.features.tables.sparse import CategoryFeatures
from densefit.model.comparison import Comparison
from densefit.model.loading import load
from densefit.model.model import METRICS_FILE, MODEL_FILE, Model, model_file
from densefit.model.record import ModelRecord, file_size
from densefit.net import Loss
from densefit.preparation.dataset import Dataset
from densefit.preparation.new_rows import prepare_new_rows
from densefit.recipes.updates import update_recipe
from densefit.runs.folder import Destination, remove_other_files
from densefit.runs.sources import Sources
from densefit.runs.steps import announce
from densefit.settings.config import Config, make_config, size_in_bytes
from densefit.settings.keywords import UpdateSettings
from densefit.support.errors import DensefitError, listing
from densefit.support.files import PathLike, write_file
from densefit.support.notices import Notes, notify
from densefit.support.progress import progress_bar
from densefit.support.thread_pool import open_thread_pool
from densefit.targets.choice import AnyTarget
from densefit.training.clock import Clock
from densefit.training.fine_tuning import FineTuned, FineTuner, ready_for_tuning
from densefit.training.hooks import CustomComponents
from densefit.training.importances import lazy_importances
from densefit.training.member import Context
from densefit.training.records import build_record


class UpdatedModel(Model):
    """What `densefit.update` returns: a `Model`, and how it compares with the earlier one.

    Its `config` is that of the first training. Its validation scores and its importances are
    measured on the new rows.

    Attributes:
        comparison: Both models on held-out new rows. `a` is the earlier model and `b` is this one.
        folder: The folder that it was written to, if any.
    """

    def __init__(self, record: ModelRecord, config: Config | None, comparison: Comparison) -> None:
        super().__init__(record, config)
        self.comparison = comparison
        self.folder: Path | None = None


def update(
    model: Model | PathLike,
    data: object,
    labels: object = None,
    *,
    out: PathLike | bool | None = None,
    overwrite: bool = False,
    loss: Loss | None = None,
    progress: bool = True,
    **settings: Unpack[UpdateSettings],
) -> UpdatedModel:
    """Train a model further on new rows, and return a new one. The given model never changes.

    The new model knows the rows' new categories, and its probabilities, threshold and prediction
    intervals are calibrated on them.

    ```python
    newer = densefit.update("runs/churn", "march.csv")
    print(newer.comparison.verdict("the old model", "the new model"))
    ```

    Args:
        model: A model, or its file or run folder.
        data: The new rows, in any form that `train` takes. They must not include rows that the
            model was trained on.
        labels: The labels, if `data` does not hold them.
        out: A folder for the new model and its metrics, or True for a new one under `runs/`.
        overwrite: Whether to replace a run that `out` already holds.
        loss: The custom loss that the model was trained with, if it had one.
        progress: Whether to show a summary and a progress bar, in a terminal or a notebook.
        **settings: `decide`, `seed`, `threads`, `backend`, and the settings for reading files.

    Returns:
        The new model, whose `comparison` says whether it is better than the earlier one.
    """
    config = make_config(None, **settings)
    if others := sorted(settings.keys() - UpdateSettings.__optional_keys__):
        raise DensefitError(f"an update keeps the model's own settings, so give no {others[0]}")
    inputs = Sources(data).paths
    if not isinstance(model, Model):
        inputs, model = [*inputs, model_file(model)], load(model, encoder=config.encoder)
    destination = Destination(out, overwrite, inputs)
    destination.refuse_if_taken()
    earlier, trained_with = model.record, getattr(model, "config", None)
    if earlier.objective.has_custom_loss and not loss:
        raise DensefitError("this model was trained with a custom loss; pass it again, as loss=")

    raw = load_dataset(data, labels, config, earlier.schema.template)
    dataset = prepare_new_rows(raw, earlier, config)
    announce(dataset.notes, progress)
    with destination.open(f"{dataset.name}-updated") as folder:
        tuned = _fine_tune(earlier, dataset, config, CustomComponents(loss=loss), progress)
        target = _decided(tuned.held_out.calibrated(), model.record.target, config.decide)
        target = target.compact() if trained_with and trained_with.max_size else target
        record = build_record(
            dataset.schema,
            target,
            tuned.members,
            earlier.views,
            dataset.labelled,
            (tuned.held_out.scores, tuned.held_out.part.weights),
            model.predictor.training_range,
        )
        # The earlier model reads the rows with its own schema, which lacks the new categories.
        held, rows = tuned.held_out.part, earlier.schema.encode(raw.train.inputs, Notes())
        before = model.predictor.evaluate(rows, held.index, held.labels, held.weights, held.groups)
        record = msgspec.structs.replace(record, objective=earlier.objective)
        updated = UpdatedModel(
            record,
            _config_after(trained_with, record, config.decide),
            Comparison.of(before, tuned.cross_fitted.evaluate(target)),
        )
        updated.metrics = _metrics(updated, tuned)
        updated.importances = lazy_importances(record, held)
        if folder:
            updated.save(folder / MODEL_FILE)
            remove_other_files(folder)
            write_file(folder / METRICS_FILE, json.dumps(updated.metrics, indent=2) + "\n")
            updated.folder = folder
    return updated


def _fine_tune(
    earlier: ModelRecord, dataset: Dataset, config: Config, custom: CustomComponents, progress: bool
) -> FineTuned:
    added: tuple[CategoryFeatures, ...] = ()
    if isinstance(earlier.schema, TableSchema) and isinstance(dataset.schema, TableSchema):
        added = new_category_features(earlier.schema, dataset.schema)
    if added:
        names = [dataset.schema.column_names[each.column] for each in added]
        announce(Notes().tell(f"Learning new categories in {listing(names)}"), progress)
    members = [ready_for_tuning(each, added) for each in earlier.members]
    spec = update_recipe(custom.settled(config), dataset, earlier)
    with open_thread_pool(config.threads) as pool, progress_bar("Updating", progress) as show:
        context = Context(
            dataset, custom, pool, Clock(), lambda driver: driver.run(lambda: True), earlier.views
        )
        return FineTuner(spec, context, show).tune(
            members, earlier.target.admitting(dataset.labelled.labels)
        )


def _decided(target: AnyTarget, earlier: AnyTarget, decide: str | None) -> AnyTarget:
    """Choose the threshold anew, by the earlier model's criterion unless another is given."""
    criterion = decide or earlier.facts().get("decide")
    assert isinstance(criterion, str | None)
    try:
        return target.decided(None, criterion)
    except DensefitError as error:
        if decide:
            raise
        notify(f"On the new rows, {error}. The model has the threshold that comes nearest")
        return target.with_criterion_of(earlier)  # type: ignore[arg-type]


def _config_after(earlier: Config | None, record: ModelRecord, decide: str | None) -> Config | None:
    """The earlier model's settings, as far as they still hold."""
    if earlier is None:
        return None
    config = msgspec.structs.replace(earlier, decide=decide or earlier.decide)
    size = file_size(record) if config.max_size else 0
    if size <= size_in_bytes(config.max_size):
        return config
    notify(
        f"The updated model takes over {size / 1000:,.1f} kB, and so exceeds the max_size of "
        f"{config.max_size} that it was trained with; train again to keep within that"
    )
    return msgspec.structs.replace(config, max_size=None)


def _metrics(updated: UpdatedModel, tuned: FineTuned) -> dict[str, object]:
    comparison = updated.comparison
    return {
        "task": updated.task,
        "before": comparison.a.summary(),
        "after": comparison.b.summary(),
        "validation": comparison.b.summary(),
        "winner": {"a": "before", "b": "after", None: None}[comparison.winner],
        "verdict": comparison.verdict("the old model", "the new model"),
        **updated.record.target.facts(),
        "rounds": tuned.rounds,
    }
