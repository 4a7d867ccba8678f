"""Putting trained members together with all else that a model file holds."""

from collections.abc import Sequence

from densefit.features.forms import AnyForm
from densefit.features.images.views import View
from densefit.model.reasons import draw_background
from densefit.model.record import Member, ModelRecord
from densefit.problem.problem import Part
from densefit.targets.choice import AnyTarget
from densefit.training.sharing import shareable_form


def build_record(
    form: AnyForm,
    target: AnyTarget,
    members: Sequence[Member],
    views: tuple[View, ...],
    trained_on: Part,
) -> ModelRecord:
    """`trained_on` are all the rows that any member learnt from."""
    background = draw_background(
        form, trained_on.rows, trained_on.index, trained_on.weights, trained_on.groups
    )
    return ModelRecord(shareable_form(form, members), target, tuple(members), views, background)
