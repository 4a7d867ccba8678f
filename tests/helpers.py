"""Small data sets and ways to run the command, shared by the tests."""

import gzip
import io
import os
import signal
import struct
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

import densefit
from densefit.cli import app

ROOT = Path(__file__).parent.parent
# Set this to cuda or mps to test the PyTorch engine there.
DEVICE = os.environ.get("DENSEFIT_TEST_DEVICE", "cpu")


def skip_without(what):
    """CI provides everything, so there a missing thing is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def real_data(name):
    path = Path(os.environ.get("DENSEFIT_DATA", "/nonexistent"), name)
    if not path.exists():
        skip_without(f"{name} under DENSEFIT_DATA")
    return path


def blobs(rows=300, columns=4, classes=3, seed=0):
    random = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    centres = 4 * np.eye(max(classes, columns))[:classes, :columns]
    return centres[labels] + random.normal(size=(rows, columns)), labels


def stripes(count=120, side=12, channels=3, seed=0):
    """Images with horizontal (0) or vertical (1) stripes, which survive mirrors and shifts."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    waves = np.sin(np.arange(side) * 0.9 + random.uniform(0, 2 * np.pi, (count, 1)))
    images = np.where(labels[:, None, None], waves[:, None, :], waves[:, :, None])[..., None]
    noise = random.normal(0, 12, (count, side, side, channels))
    return np.clip(128 + 70 * images + noise, 0, 255).astype(np.uint8), labels


def people(rows=200, seed=0):
    random = np.random.default_rng(seed)
    height = random.normal(1.7, 0.1, rows).round(2)
    region = random.choice(["NA", "EU", "Côte d'Azur"], rows)
    return pd.DataFrame(
        {
            "height": height,
            "income": random.integers(900, 90_000, rows),
            "region": region,
            "size": np.where(height + 0.1 * (region == "NA") > 1.73, "large", "small"),
        }
    )


def loans(as_matrix=False, rows=2000, seed=0):
    """The label depends on a ratio and on a difference, with gaps and with zeros to divide by."""
    random = np.random.default_rng(seed)
    names = ["debt", "income", "opened", "closed", "noise"]
    frame = pd.DataFrame(np.exp(random.normal(size=(rows, 5))).round(3), columns=names)
    labels = np.sin(6 * np.log(frame.debt / frame.income)) + (frame.closed > frame.opened)
    frame.loc[::40, ["debt", "income"]] = 0
    frame.loc[::55, "income"] = np.nan
    inputs = frame.fillna(1).to_numpy(np.float32) if as_matrix else frame
    return inputs, labels.to_numpy() + random.normal(0, 0.1, rows)


def quick(*data, **settings):
    """Train one small network briefly, or one on each fold if `folds` is given."""
    brief = {"epochs": 8, "hidden": (16,), "folds": 1, "members": ()}
    return densefit.train(*data, **brief | settings)


def barely(*data, **settings):
    """Take a few steps, for the tests of how the data is read and split."""
    least = {"steps": 3, "hidden": (), "folds": 1, "members": (), "backend": "numpy"}
    return densefit.train(*data, **least | settings)


def same_weights(first, second):
    pairs = zip(first.networks, second.networks, strict=True)
    return all(np.array_equal(one.parameters, other.parameters) for one, other in pairs)


def notices(work, *arguments, **settings):
    """Return what the work gives, and the warnings of densefit's that it raises."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = work(*arguments, **settings)
    return result, [
        str(each.message) for each in caught if each.category is densefit.DensefitWarning
    ]


def kinds(model):
    return {column.name: column.kind for column in model.schema.columns}


def write(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("\n".join(lines) + "\n", "utf-8")
    return name


def predicted(model, *arguments):
    """What `densefit predict` writes, as a frame."""
    model.save("predicting.safetensors")
    result = command("predict", "predicting.safetensors", *arguments)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


def echoed(model, column, *arguments):
    """A column's cells as `densefit predict` reads them, and copies them beside its answers."""
    model.save("predicting.safetensors")
    result = command("predict", "predicting.safetensors", *arguments, "--id-column", column)
    assert result.exit_code == 0, result.stderr
    written = pd.read_csv(io.StringIO(result.stdout), dtype=str, keep_default_na=False)
    return written[column].tolist()


def press_ctrl_c(after_checks):
    checks = []

    def callback(check, _network):
        checks.append(check)
        if len(checks) == after_checks:
            signal.raise_signal(signal.SIGINT)

    return [callback]


def idx_bytes(array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def write_idx(folder, images, labels, pattern="train-{}-idx{}-ubyte"):
    folder.mkdir(exist_ok=True)
    for kind, array in (("images", images), ("labels", labels)):
        name, content = pattern.format(kind, array.ndim), idx_bytes(array)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder


def write_pictures(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / str(label) / f"{number:03}.png")
    return folder


def command(*arguments):
    """Run the command in this process. An exception that escapes it fails the test."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def refusal(*arguments):
    """Run a command that must fail, and return its one line of error."""
    result = command(*arguments)
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    return result.stderr.splitlines()[-1]


def start_command(*arguments, **options):
    line = [sys.executable, "-m", "densefit", *map(str, arguments)]
    return subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def churners(rows=1500, seed=0, rate=-1.5):
    """A noisy yes/no outcome. `shoe` tells nothing."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "months": random.integers(1, 70, rows),
            "plan": random.choice(["monthly", "yearly", "family"], rows),
            "paperless": random.choice(["Yes", "No"], rows),
            "shoe": random.normal(40, 3, rows).round(1),
        }
    )
    odds = rate + (30 - frame["months"]) / 15 + 1.5 * (frame["plan"] == "monthly")
    odds += 0.5 * (frame["paperless"] == "Yes") - 0.7
    return frame.assign(left=np.where(random.logistic(size=rows) < odds, "gone", "stays"))
