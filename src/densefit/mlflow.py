"""Lets MLflow load a model from its file, so that nothing is pickled.

```python
model.save("model.safetensors")
mlflow.pyfunc.log_model(loader_module="densefit.mlflow", data_path="model.safetensors")
```
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from narwhals.stable.v2.typing import IntoDataFrame

from densefit.data.arrays import as_numbers
from densefit.data.frames import is_frame
from densefit.features.images.schema import pillow_images
from densefit.model.loading import load
from densefit.model.model import Model
from densefit.support.arrays import is_sparse
from densefit.support.errors import DensefitError, listing

# These keywords of `predict_frame` cannot name a file.
_PARAMS = ["coverage", "quantiles", "embed", "explain", "views", "positive", "decide"]
_NO_FILES = "through MLflow, the model takes the rows or the pixels themselves, and opens no file"


@dataclass(frozen=True)
class PyfuncModel:
    """A model in the form that MLflow's `pyfunc` flavour calls.

    MLflow's server passes on whatever a client sent, so no input is ever taken for a path.
    """

    model: Model

    def predict(self, inputs: object, params: Mapping[str, object] | None = None) -> IntoDataFrame:
        """Return `Model.predict_frame`, with any `params` as its keywords."""
        if params is None:
            params = {}
        for name in params:
            if name not in _PARAMS:
                raise DensefitError(f"there is no param {name!r}; there are {listing(_PARAMS)}")
        return self.model.predict_frame(self._without_paths(inputs), **params)  # type: ignore[arg-type]

    def get_raw_model(self) -> Model:
        """MLflow's method of the same name returns this."""
        return self.model

    def _without_paths(self, inputs: object) -> object:
        """The inputs, in a form in which the model looks for no paths."""
        if isinstance(inputs, str | os.PathLike):
            raise DensefitError(_NO_FILES)
        first = inputs[0] if isinstance(inputs, list) and inputs else inputs
        # Text within a table is only ever a cell.
        if self.model.schema.columns or is_frame(inputs) or isinstance(first, Mapping):
            return inputs
        if is_sparse(inputs) or pillow_images(inputs):
            return inputs
        try:
            return as_numbers(inputs)
        except DensefitError:
            raise DensefitError(f"the inputs are not an array of numbers; {_NO_FILES}") from None


def _load_pyfunc(path: str) -> PyfuncModel:
    """MLflow looks for a function of this name in the `loader_module`."""
    return PyfuncModel(load(path))
