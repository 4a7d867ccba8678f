"""The plain recipe: the defaults of `Spec`, apart from those that depend on another setting."""

from dataclasses import replace

from densefit.model.settings.config import Config, has_length
from densefit.model.settings.specs import Spec, steps_per_epoch
from densefit.training.recipes.image_networks import with_tiles
from densefit.training.recipes.machine import Machine
from densefit.training.splits.dataset import Dataset


def plain_spec(request: Config, dataset: Dataset, machine: Machine) -> Spec:
    asked = Spec.of(request)
    rows = dataset.training_rows
    spec = replace(
        asked,
        threads=machine.threads,
        device=machine.device,
        backend=machine.backend,
        features="sparse" if asked.gates or request.text else "standard",
        spatial_prior=bool(asked.tiles),
        schedule="constant" if request.decay is None else "decay",
        check_every=steps_per_epoch(rows, min(asked.batch_size, rows)),
        keep_best=bool(asked.patience),
    )
    if spec.optimiser == "sgd":
        spec = replace(spec, learning_rate=0.01, momentum=0.0)
    if spec.is_solved:
        spec = replace(spec, hidden=(), keep_best=True)
    if not has_length(request):
        spec = replace(spec, epochs=200 if spec.optimiser == "lbfgs" else 20)
    return with_tiles(spec.overridden_by(request), request, dataset.first_train.encoded.shape[1:])
