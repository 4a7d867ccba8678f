# ruff: noqa
"""Earlier names, until their callers have moved."""

from densefit.model.predictor import Predictor


class Ensemble:
    def __init__(self, members, views, target):
        self.scores = Predictor(None, target, tuple(members), views).outputs
