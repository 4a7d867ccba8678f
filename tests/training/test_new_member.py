"""A new kind of member takes one more spec from the recipe, and no change to the trainer."""

import numpy as np
import pytest
from msgspec.structs import replace

import densefit
from densefit.recipes import recipe
from densefit.settings.specs import MemberSpec


@pytest.fixture(autouse=True)
def _with_a_linear_member(monkeypatch):
    def extended(config, dataset, work):
        config, specs = recipe(config, dataset, work)
        # These tests give none of these settings, so there is no need to ask `config.diversify`.
        linear = replace(config, hidden=(), bins=0, learning_rate=0.03)
        return config, [*specs, MemberSpec.of(linear)]

    monkeypatch.setattr("densefit.training.fit.recipe", extended)


def linear_share(model):
    members = model.record.members
    linear = [each for each in members if len(each.network.architecture.blocks) == 1]
    return sum(each.weight for each in linear) / sum(each.weight for each in members)


@pytest.mark.parametrize("settings", [{}, {"folds": 1}], ids=["folds", "refit"])
def test_it_leads_where_it_is_best_and_is_saved_with_the_model(settings):
    inputs = np.random.default_rng(0).normal(size=(400, 20))
    model = densefit.train(inputs, inputs.sum(axis=1), **settings)
    assert linear_share(model) > 0.5
    model.save("model")
    np.testing.assert_array_equal(densefit.load("model").predict(inputs), model.predict(inputs))


def test_it_is_dropped_where_it_is_useless():
    inputs = np.random.default_rng(0).normal(size=(400, 2))
    assert linear_share(densefit.train(inputs, inputs[:, 0] * inputs[:, 1])) == 0
