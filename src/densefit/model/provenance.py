"""`Provenance`: which model this is, and which release and which data it came from."""

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import Self

import msgspec
import numpy as np

import densefit
from densefit.data.checksum import HASH_DIGITS, DataChecksum
from densefit.model.predictor import Predictor


class Provenance(msgspec.Struct, frozen=True):
    """Where a model came from. A file from densefit 0.3 or earlier has only a `model_id`.

    Attributes:
        version: The release of densefit that trained or last updated the model.
        model_id: Tells this model from others. Repeating a run exactly gives the same id.
        data_hash: A hash of the inputs, labels and weights that the model was trained on. After an
            update, it is that of the update's rows.
        rows: How many of those rows had a label and a weight, including the validation rows.
    """

    version: str | None
    model_id: str
    data_hash: str | None = None
    rows: int | None = None

    @classmethod
    def of(cls, predictor: Predictor, data: DataChecksum | None, *facts: str | None) -> Self:
        """`facts` are whatever else sets the model apart, such as the id of an earlier one."""
        weights = [member.network.parameters for member in predictor.members]
        # The same networks give other answers under another calibration or decision rule.
        task = msgspec.json.encode(predictor.task, enc_hook=np.ndarray.tolist).decode()
        facts = (task, *facts)
        if data is None:
            return cls(None, _model_id(facts, weights))
        return cls(_version(), _model_id([data.hash, *facts], weights), data.hash, data.rows)

    @classmethod
    def of_older_file(cls, content: bytes) -> Self:
        """The id is the start of the file's SHA-256, so that it is the same on every machine."""
        return cls(None, hashlib.sha256(content).hexdigest()[:HASH_DIGITS])

    def changed_by(self, *facts: object) -> Self:
        """The provenance of the same networks, once they give other answers."""
        model_id = _model_id([self.model_id, *map(str, facts)], ())
        return msgspec.structs.replace(self, model_id=model_id)

    def to_dict(self) -> dict[str, object]:
        """The four fields, as `metrics.json` and the server's `/health` have them."""
        return msgspec.structs.asdict(self)


def _model_id(facts: Iterable[str | None], weights: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256(msgspec.json.encode(list(facts)))
    for parameters in weights:
        digest.update(np.ascontiguousarray(parameters).data)
    return digest.hexdigest()[:HASH_DIGITS]


@cache  # Looking it up searches the installed packages.
def _version() -> str:
    return str(densefit.__version__)
