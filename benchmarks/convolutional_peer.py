"""A small convolutional network in PyTorch, which is what a user would pick for small photographs.

It follows the ideas of Jordan's "94% on CIFAR-10 in 3.29 seconds" (2024), shrunk to suit a CPU.
"""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

_VIEWS = ((0, 0), (1, 1), (-1, -1))  # Each is also mirrored.
_WARM_UP = 0.05
_MOMENTUM = 0.6


class Design(NamedTuple):
    channels: tuple[int, ...]  # Of each block.
    stride: int  # Of the whitening layer.
    batch_size: int
    rate: float  # Muon's.
    shift: int  # In pixels. It pays only after a few epochs.


# For each budget in E, the best of two to nine trials, which were scored on validation images.
DESIGNS = {
    0.25: Design((32, 32, 32), stride=2, batch_size=192, rate=0.2, shift=0),
    1: Design((32, 32, 64), stride=2, batch_size=256, rate=0.2, shift=0),
    4: Design((32, 32, 64), stride=1, batch_size=192, rate=0.15, shift=0),
    10: Design((32, 32, 64), stride=1, batch_size=256, rate=0.15, shift=1),
}


class Trained(NamedTuple):
    network: nn.Module
    seconds: float
    epochs: float


class Muon(torch.optim.Optimizer):
    """Muon for convolutions. It keeps each layer's norm fixed, in place of weight decay."""

    def __init__(self, weights: list[nn.Parameter], rate: float, momentum: float) -> None:
        super().__init__(weights, {"lr": rate, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weights in group["params"]:
            if not self.state[weights]:
                self.state[weights]["velocity"] = torch.zeros_like(weights)
            velocity = self.state[weights]["velocity"]
            velocity.mul_(group["momentum"]).add_(weights.grad)
            nesterov = weights.grad.add(velocity, alpha=group["momentum"])
            # Channels come last in memory, so in this order the weights are a matrix already.
            rows = weights.permute(0, 2, 3, 1).view(len(weights), -1)
            step = _orthogonalised(nesterov.permute(0, 2, 3, 1).reshape(rows.shape))
            rows.mul_(len(rows) ** 0.5 / rows.norm()).sub_(step, alpha=group["lr"])


def train(images: np.ndarray, labels: np.ndarray, design: Design, budget: float) -> Trained:
    """Train for so many seconds, which include the set-up. The schedule follows the clock."""
    start = time.perf_counter()
    network = _network(design, _scaled(torch.from_numpy(images[:500])), int(labels.max()) + 1)
    optimisers = _optimisers(network, design)
    groups = [group for optimiser in optimisers for group in optimiser.param_groups]
    peak_rates = [group["lr"] for group in groups]

    first_step = time.perf_counter()
    progress = 0.0
    seen = 0
    for batch, targets in _batches(images, labels, design):
        share = min(0.2 + progress / _WARM_UP, 1 - progress)
        for group, peak_rate in zip(groups, peak_rates):
            group["lr"] = share * peak_rate
        with _quickest_precision():
            outputs = network(batch)
        functional.cross_entropy(outputs.float(), targets, label_smoothing=0.1).backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        seen += len(targets)
        now = time.perf_counter()
        if now >= start + budget:
            break
        progress = (now - first_step) / (start + budget - first_step)
    return Trained(network.eval(), time.perf_counter() - start, seen / len(labels))


@torch.no_grad()
def predict(network: nn.Module, images: np.ndarray) -> np.ndarray:
    """The outputs, averaged over six views."""
    pieces = []
    for piece in torch.from_numpy(images).split(250):
        outputs = []
        for down, across in _VIEWS:
            view = _scaled(_shifted(piece, down, across))
            with _quickest_precision():
                outputs.append(network(view).float())
                outputs.append(network(view.flip(3)).float())
        pieces.append(torch.stack(outputs).mean(dim=0))
    return torch.cat(pieces).numpy()


def _network(design: Design, sample: torch.Tensor, classes: int) -> nn.Module:
    whitening = _whitening(sample, design.stride)
    layers: list[nn.Module] = [whitening, nn.ReLU(inplace=True)]
    inputs = whitening.out_channels
    for channels in design.channels:
        layers += [_convolution(inputs, channels), nn.MaxPool2d(2), *_activation(channels)]
        layers += [_convolution(channels, channels), *_activation(channels)]
        inputs = channels
    head = nn.Linear(inputs, classes)
    nn.init.zeros_(head.weight)
    layers += [nn.AdaptiveMaxPool2d(1), nn.Flatten(), head]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def _whitening(sample: torch.Tensor, stride: int) -> nn.Conv2d:
    """A frozen layer that whitens patches of 2 x 2 pixels, with each filter in both signs."""
    patches = functional.unfold(sample, 2, stride=2).transpose(0, 1).flatten(1)
    variances, directions = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    filters = (directions / (variances + 5e-4).sqrt()).T.reshape(-1, sample.shape[1], 2, 2)
    layer = nn.Conv2d(sample.shape[1], 2 * len(filters), 2, stride, bias=False)
    layer.weight = nn.Parameter(torch.cat([filters, -filters]), requires_grad=False)
    return layer


def _convolution(inputs: int, channels: int) -> nn.Conv2d:
    """It starts by passing its inputs on, as far as it has channels for them."""
    layer = nn.Conv2d(inputs, channels, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def _activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels, momentum=0.2), nn.SiLU()]


def _optimisers(network: nn.Module, design: Design) -> list[torch.optim.Optimizer]:
    learnt = [values for values in network.parameters() if values.requires_grad]
    filters = [values for values in learnt if values.ndim == 4]
    others = [values for values in learnt if values.ndim < 4]
    adam = torch.optim.Adam(others, lr=0.01, betas=(0.85, 0.99), fused=True)
    return [Muon(filters, design.rate, _MOMENTUM), adam]


def _orthogonalised(matrix: torch.Tensor) -> torch.Tensor:
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(3):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, factor, matrix, beta=3.4445)
    return matrix


def _batches(
    images: np.ndarray, labels: np.ndarray, design: Design
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Endless batches. Each image is mirrored on alternate epochs, and each batch is shifted."""
    inputs = torch.from_numpy(images)
    targets = torch.from_numpy(labels)
    flips = torch.rand(len(labels)) < 0.5
    while True:
        flips = ~flips
        for rows in torch.randperm(len(labels)).split(design.batch_size)[:-1]:
            batch = inputs[rows]
            batch[flips[rows]] = batch[flips[rows]].flip(2)
            down, across = torch.randint(-design.shift, design.shift + 1, (2,)).tolist()
            yield _scaled(_shifted(batch, down, across)), targets[rows]


def _shifted(images: torch.Tensor, down: int, across: int) -> torch.Tensor:
    rows = (torch.arange(images.shape[1]) + down).clip(0, images.shape[1] - 1)
    columns = (torch.arange(images.shape[2]) + across).clip(0, images.shape[2] - 1)
    cells = (rows[:, None] * images.shape[2] + columns).flatten()
    return images.flatten(1, 2).index_select(1, cells).view(images.shape)


def _scaled(images: torch.Tensor) -> torch.Tensor:
    """PyTorch's order of axes, with the channels still last in memory."""
    return images.permute(0, 3, 1, 2).float().sub_(120).div_(64)


def _quickest_precision() -> torch.autocast:
    has_bfloat16 = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast("cpu", torch.bfloat16, enabled=has_bfloat16)
