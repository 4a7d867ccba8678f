"""The last step of training: building the `Predictor` that a model's file holds.

Besides the trained members, it has a profile of the training rows, which `profile/` fits.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from densefit.features.fitting import with_pooled_encodings
from densefit.features.images.views import View
from densefit.model.member import Member
from densefit.model.model_file import file_size
from densefit.model.predictor import Objective, Predictor
from densefit.model.settings.config import size_in_bytes
from densefit.model.training_summary import room_for_summary
from densefit.support.errors import DensefitError
from densefit.tasks.choice import AnyTask
from densefit.training.out_of_fold import OutOfFold
from densefit.training.profile.fitting import with_profile
from densefit.training.selection import in_model_order
from densefit.training.splits.dataset import Dataset
from densefit.training.trainer import Trainer


def finalise_model(
    trainer: Trainer,
    dataset: Dataset,
    task: AnyTask,
    members_by_fold: Sequence[Sequence[Member]],
    on_folds: OutOfFold | None,
) -> Predictor:
    """The model of a run, with as many of the folds as `max_size` leaves room for.

    The validation figures are for one fold's networks, so they hold however many are kept.
    """
    request = trainer.plan.request
    first = trainer.plan.first
    has_custom_loss = bool(trainer.custom.loss)
    objective = Objective(first.increasing, first.decreasing, first.class_weight, has_custom_loss)
    if request.max_size:
        task = task.compact()
    members_by_fold = [[member.folded() for member in members] for members in members_by_fold]
    limit = size_in_bytes(request.max_size)
    for predictor in _smaller_and_smaller(dataset, task, members_by_fold, trainer.views, on_folds):
        predictor = predictor.with_fields(objective=objective, is_unfinished=trainer.is_stopping)
        if not request.max_size:
            return predictor
        size = file_size(predictor)
        if size + room_for_summary(dataset.first_train.encoded.width) <= limit:
            return predictor
    if size > limit:
        raise DensefitError(
            f"even the smallest model of this table takes {size / 1000:,.1f} kB; raise max_size, "
            "or leave out columns of text or of many categories"
        )
    return predictor


def _smaller_and_smaller(
    dataset: Dataset,
    task: AnyTask,
    members_by_fold: Sequence[Sequence[Member]],
    views: tuple[View, ...],
    on_folds: OutOfFold | None,
) -> Iterator[Predictor]:
    """The whole model, then ones with fewer folds, and last one without the drift histograms."""
    validation = None
    if on_folds:
        assert on_folds.saved_outputs is not None
        validation = (on_folds.saved_outputs, on_folds.rows.weights)
    for fold_count in range(len(members_by_fold), 0, -1):
        members = saved_members(members_by_fold[:fold_count], dataset.without_given_rows())
        bare = Predictor(dataset.schema, task, members, views)
        predictor = with_profile(bare, dataset.labelled, validation, None, dataset.dependence)
        yield predictor
    yield predictor.with_fields(reference=None)


def saved_members(
    members_by_fold: Sequence[Sequence[Member]], dataset: Dataset
) -> tuple[Member, ...]:
    """The members as a model holds them. Those of several folds share their target encodings."""
    members = in_model_order(members_by_fold)
    if len(dataset.folds) == 1:
        return tuple(members)
    share = len(dataset.first_train) / len(dataset.labelled)
    own_features = [member.features for member in members]
    pooled = with_pooled_encodings(own_features, dataset.task, dataset.labelled, share)
    return tuple(replace(member, features=features) for member, features in zip(members, pooled))
