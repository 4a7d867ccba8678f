"""PyTorch as its users would write it for speed: tensors in memory and a fused optimiser."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from densefit.data.raw_dataset import RawDataset


def mlp(sizes: Sequence[int], batch_norm: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, units in pairwise(sizes[:-1]):
        norm = [nn.BatchNorm1d(units)] if batch_norm else []
        layers += [nn.Linear(inputs, units, bias=not batch_norm), *norm, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.Linear(*sizes[-2:]))


def plain_epoch(
    inputs: np.ndarray,
    labels: np.ndarray,
    sizes: Sequence[int],
    batch_size: int,
    device: str = "cpu",
    compiled: bool = False,
) -> Callable[[], object]:
    x, y = torch.tensor(inputs, device=device), torch.tensor(labels, device=device)
    network = mlp(sizes).to(device)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)

    def loss(batch: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(network(batch), targets)

    loss = torch.compile(loss, mode="reduce-overhead") if compiled else loss

    def epoch() -> None:
        for rows in torch.randperm(len(y), device=device).split(batch_size):
            optimiser.zero_grad()
            loss(x.index_select(0, rows), y[rows]).backward()
            optimiser.step()
        if device == "cuda":
            torch.cuda.synchronize()

    return epoch


def captured_epoch(
    inputs: np.ndarray, labels: np.ndarray, sizes: Sequence[int], batch_size: int
) -> Callable[[], object]:
    """The same on a GPU, with the whole step captured by hand as one CUDA graph."""
    x, y = torch.tensor(inputs, device="cuda"), torch.tensor(labels, device="cuda")
    network, chosen = mlp(sizes).cuda(), torch.arange(batch_size, device="cuda")
    optimiser = torch.optim.Adam(network.parameters(), fused=True, capturable=True)

    def step() -> None:
        optimiser.zero_grad()
        functional.cross_entropy(network(x.index_select(0, chosen)), y[chosen]).backward()
        optimiser.step()

    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()  # The optimiser must create its state before the capture.
    with torch.cuda.graph(graph, stream=stream):
        step()

    # The default argument keeps alive all the tensors whose memory the graph uses.
    def epoch(_captured: object = step) -> None:
        for rows in torch.randperm(len(y), device="cuda").split(batch_size):
            chosen.copy_(rows)
            graph.replay()
        torch.cuda.synchronize()

    return epoch


def base_recipe(data: RawDataset, epochs: int) -> tuple[float, float]:
    """Train 512 x 2 on pixels. Return the seconds, and the test accuracy over 10 views."""
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    start = time.perf_counter()
    classes, labels = np.unique(data.train.labels, return_inverse=True)
    crops, labels = _crops(data.train.inputs), torch.tensor(labels)
    network = mlp((3072, 512, 512, len(classes)), batch_norm=True)
    weights = [each for each in network.parameters() if each.ndim > 1]
    others = [each for each in network.parameters() if each.ndim == 1]
    groups = [{"params": weights, "weight_decay": 0.2}, {"params": others, "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.99), fused=True)
    steps = epochs * len(labels) // 500
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / (0.05 * steps), (1 - step / steps) / 0.95)
    )
    phases = torch.randint(2, labels.shape)
    for epoch in range(epochs):
        for rows in torch.randperm(len(labels)).split(500):
            down, across = torch.randint(5, (2, len(rows)))
            batch = _scaled(crops[(phases[rows] + epoch) % 2, rows, down, across])
            optimiser.zero_grad()
            functional.cross_entropy(network(batch), labels[rows], label_smoothing=0.1).backward()
            optimiser.step()
            schedule.step()
    seconds = time.perf_counter() - start

    network.eval()
    crops, shifts = _crops(data.test.inputs), [(2, 2), (1, 1), (1, 3), (3, 1), (3, 3)]
    with torch.no_grad():
        scores = sum(network(_scaled(each[:, y, x])) for each in crops for y, x in shifts)
    torch.set_flush_denormal(False)
    return seconds, float(np.mean(classes[scores.argmax(1)] == data.test.labels))


def _crops(images: np.ndarray) -> torch.Tensor:
    """A view by mirror, image, shift down and shift across, so a batch is one gather."""
    padded = torch.from_numpy(np.pad(images, [(0, 0), (2, 2), (2, 2), (0, 0)], "edge"))
    rows = torch.stack([padded, padded.flip(2)]).flatten(3)
    return rows.unfold(2, 32, 1).unfold(3, 96, 3)


def _scaled(batch: torch.Tensor) -> torch.Tensor:
    return batch.flatten(1).float().sub_(120).div_(64)
