"""Leaving out of a model's schema whatever its networks do not use."""

from collections.abc import Sequence

import numpy as np

from densefit.features.forms import AnyForm
from densefit.model.record import Member


def shareable_form(form: AnyForm, members: Sequence[Member]) -> AnyForm:
    codes = {
        place: np.concatenate([member.features.codes_in_use(place) for member in members])
        for place in range(len(getattr(form, "columns", ())))
    }
    return form.keeping(codes)
