"""Lets MLflow load a model from its file, so that nothing is pickled.

```python
model.save("model.safetensors")
mlflow.pyfunc.log_model(loader_module="densefit.mlflow", data_path="model.safetensors")
```
"""

from collections.abc import Mapping
from dataclasses import dataclass

from narwhals.stable.v2.typing import IntoDataFrame

from densefit.model.loading import load
from densefit.model.model import Model


@dataclass(frozen=True)
class PyfuncModel:
    """A model in the form that MLflow's `pyfunc` flavour calls."""

    model: Model

    def predict(self, inputs: object, params: Mapping[str, object] | None = None) -> IntoDataFrame:
        """Return `Model.predict_frame`, with any `params` as its keywords."""
        return self.model.predict_frame(inputs, **params or {})  # type: ignore[arg-type]

    def get_raw_model(self) -> Model:
        """MLflow's method of the same name returns this."""
        return self.model


def _load_pyfunc(path: str) -> PyfuncModel:
    """MLflow looks for a function of this name in the `loader_module`."""
    return PyfuncModel(load(path))
