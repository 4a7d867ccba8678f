"""Feeding a network from a table on disk, one shard at a time."""

from dataclasses import replace

import numpy as np

from densefit.engines.engine import Batches, Engine
from densefit.features.encoded import Encoded
from densefit.model.settings.specs import Descent
from densefit.training import assembly
from densefit.training.driver import Job
from densefit.training.feeder import Feeder
from densefit.training.splits.dataset import Rows, Split


class ShardFeeder:
    """Stands in for a `Feeder`. An epoch takes the shards in a random order.

    Each shard is joined by an equal slice of the sample's training rows, and gets the same number
    of steps. So the batches still depend only on the seed and the step, and a run can resume.
    """

    def __init__(self, job: Job, spec: Descent, engine: Engine) -> None:
        assert job.stored
        self.job, self.spec, self.engine = job, spec, engine
        self.stored, self.sample = job.stored
        self.count = self.stored.shard_count
        self._turn, self._feeder = 0, self._feeder_for(0)
        self._steps_per_shard = self._feeder.steps_per_epoch
        self.steps_per_epoch = self.count * self._steps_per_shard

    def steps_at_hand(self, steps_done: int) -> int:
        return self._steps_per_shard - steps_done % self._steps_per_shard

    def batches(self, steps_done: int, count: int) -> Batches:
        turn, steps_done = divmod(steps_done, self._steps_per_shard)
        if turn != self._turn:
            del self._feeder  # Two shards' features need not be in memory at once.
            self._turn, self._feeder = turn, self._feeder_for(turn)
        return self._feeder.batches(steps_done, count)

    def _feeder_for(self, turn: int) -> Feeder:
        job, (epoch, place) = self.job, divmod(turn, self.count)
        epoch *= self.spec.shuffle
        number = int(np.random.default_rng([job.spec.seed, epoch]).permutation(self.count)[place])
        spec = job.spec.reseeded(epoch * self.count + place)
        part = self._shard(number)
        return Feeder(replace(job, spec=spec, split=Split(part, None)), self.spec, self.engine)

    def _shard(self, number: int) -> Rows:
        """Give the stored rows the target encodings and class weights that the sample's have."""
        job, sample = self.job, self.sample
        rows, labels, weights, _ = self.stored.shard(number, sample.index)
        rows = assembly.with_stored_encodings(job.features, rows)

        def weighed(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
            training = sample.labels, sample.weights
            return weights * job.target.row_factors(job.spec.cost.class_weight, labels, training)

        weights = weighed(labels, weights) / weighed(sample.labels, sample.weights).mean()
        own = job.split.train[number :: self.count]
        rows = Encoded.concatenate([own.rows.copy_of(own.index), rows])
        index = np.arange(len(rows))
        labels, weights = np.concatenate([own.labels, labels]), np.append(own.weights, weights)
        return Rows(rows, index, labels, weights.astype(np.float32), index, index)
