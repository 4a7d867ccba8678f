"""The data sets that are known by name: two built-in ones, and those that are downloaded."""

import gzip
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from densefit.data.raw_dataset import RawDataset, RawRows
from densefit.support.errors import DensefitError, one_line
from densefit.support.files import cache_folder
from densefit.support.notices import log

_LARGEST_UNZIPPED = 2**27
_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    hashes: Mapping[str, str]  # SHA-256 by file name.
    # Mirrors recompress some files. Those are fetched as NAME.gz and checked once unzipped.
    unzip: bool = False


_CIFAR_MIRRORS = ("https://www.cs.toronto.edu/~kriz/", "https://cave.cs.toronto.edu/kriz/")

# fmt: off
DOWNLOADS = {
    "mnist": Download(
        ("https://ossci-datasets.s3.amazonaws.com/mnist/",
         "https://storage.googleapis.com/cvdf-datasets/mnist/"),
        {
            "train-images-idx3-ubyte":
                "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "train-labels-idx1-ubyte":
                "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "t10k-images-idx3-ubyte":
                "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "t10k-labels-idx1-ubyte":
                "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        },
        unzip=True,
    ),
    "fashion-mnist": Download(
        ("https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
         "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/"),
        {
            "train-images-idx3-ubyte.gz":
                "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "train-labels-idx1-ubyte.gz":
                "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "t10k-images-idx3-ubyte.gz":
                "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "t10k-labels-idx1-ubyte.gz":
                "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        },
    ),
    "cifar10": Download(
        _CIFAR_MIRRORS,
        {"cifar-10-binary.tar.gz":
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"},
    ),
    "cifar100": Download(
        _CIFAR_MIRRORS,
        {"cifar-100-binary.tar.gz":
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec"},
    ),
}
# fmt: on

_LOCAL_NAMES = {
    "cifar10": ("cifar-10-batches-bin", "cifar-10-batches-py", "cifar-10-python.tar.gz"),
    "cifar100": ("cifar-100-binary", "cifar-100-python", "cifar-100-python.tar.gz"),
}


def locate(name: str) -> Path:
    """Find a named set under DENSEFIT_DATA, or else download it."""
    files = list(DOWNLOADS[name].hashes)
    archives = files if len(files) == 1 else []
    if home := os.environ.get("DENSEFIT_DATA"):
        for candidate in (name, *_LOCAL_NAMES.get(name, ()), *archives):
            if (path := Path(home, candidate)).exists():
                return path
    return _fetch(name, DOWNLOADS[name]).joinpath(*archives)


def _fetch(name: str, download: Download) -> Path:
    """Return the folder with the set's files, downloading those that are absent or damaged."""
    import pooch

    pooch.get_logger().setLevel("ERROR")
    folder = cache_folder() / name

    def transfer(url: str, path: str, owner: object) -> None:
        log.info("Downloading %s", url)
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, path, owner)
        if download.unzip:
            with gzip.open(path) as file:
                content = file.read(_LARGEST_UNZIPPED)
            Path(path).write_bytes(content)

    for file_name, sha256 in download.hashes.items():
        failures = []
        for mirror in download.mirrors:
            url = mirror + file_name + (".gz" if download.unzip else "")
            try:
                pooch.retrieve(url, f"sha256:{sha256}", file_name, folder, downloader=transfer)
                break
            except Exception as error:  # The next mirror may work, whatever went wrong.
                failures.append(f"{url}: {_cause(error)}")
        else:
            raise DensefitError(
                f"could not download {name} ({'; '.join(failures)}); "
                "you can also put its files under the folder that DENSEFIT_DATA names"
            )
    return folder


def _cause(error: Exception) -> str:
    if "does not match the known hash" in str(error):
        return "its checksum is wrong"
    return one_line(error)[:120]


def digits() -> RawDataset:
    """Alpaydin and Kaynak's 8x8 digits, as scikit-learn ships them."""
    from sklearn.datasets import load_digits

    loaded = load_digits()
    images = (loaded.images[..., None] * (255 / 16)).round().astype(np.uint8)
    return _hold_out_a_fifth(images, loaded.target)


def moons() -> RawDataset:
    from sklearn.datasets import make_moons

    return _hold_out_a_fifth(*make_moons(5000, noise=0.1, random_state=0))


def _hold_out_a_fifth(inputs: np.ndarray, labels: np.ndarray) -> RawDataset:
    test = np.random.default_rng(0).permutation(len(labels)) < len(labels) // 5
    return RawDataset(
        RawRows(inputs[~test], labels[~test]), test=RawRows(inputs[test], labels[test])
    )


BUILT_IN = {"digits": digits, "moons": moons}
