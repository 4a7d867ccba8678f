"""Running an encoder, through transformers. Code that came with its files never runs.

transformers makes up what a folder lacks: it draws missing weights at random, and builds a
tokenizer with no words. Such an encoder runs and gives nonsense, so it is refused here.
"""

import inspect
import json
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from densefit.features.pretrained.pooling import format_2_pooling_modes, pool, pooling_modes
from densefit.features.pretrained.probe import is_same_encoding, probe_item
from densefit.support.arrays import slices
from densefit.support.errors import DensefitError, listing, one_line, reading
from densefit.support.forks import fork_safe_lock
from densefit.support.thread_pool import available_cores
from densefit.support.torch_limits import torch_limits

_MOST_TOKENS = 256
_BATCH_SIZE = 16
_LOCAL_ONLY = {"trust_remote_code": False, "local_files_only": True}
# transformers changes PyTorch's global state while it loads, and a tokenizer serves one caller.
_LOCK = fork_safe_lock()

Tensors = dict[str, torch.Tensor]  # The keyword arguments of a model.


class Runner:
    def __init__(self, folder: Path, is_format_2: bool) -> None:
        """`is_format_2` asks for the pooling and resizing that such a model was trained with."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with reading(folder, "an encoder that runs without code of its own"), _LOCK:
            self.takes_pictures = _has_image_processor(folder)
            self.model, self._missing_weights = _load_model(folder)
            if self.takes_pictures:
                # Otherwise the resizing would depend on whether torchvision is installed.
                resizing = {} if is_format_2 else {"backend": "pil"}
                self.prepare = transformers.AutoImageProcessor.from_pretrained(
                    folder, **resizing, **_LOCAL_ONLY
                )
            else:
                self.prepare = _load_tokenizer(folder)
                if is_format_2:
                    self._modes = format_2_pooling_modes(folder)
                else:
                    self._modes = pooling_modes(folder)
        self._folder = folder
        self._arguments = inspect.signature(self.model.forward).parameters
        probe = [probe_item(self.takes_pictures)]
        (self.probe,) = self._encode(probe).values()
        if not is_same_encoding(self.probe, self._encode(probe)[0]):
            raise DensefitError(f"{folder} cannot serve as an encoder: its outputs are random")

    def __call__(self, items: Sequence[Image.Image | str]) -> np.ndarray:
        encodings = np.zeros((len(items), len(self.probe)), np.float32)
        for place, encoding in self._encode(items).items():
            encodings[place] = encoding
        return encodings

    def _encode(self, items: Sequence[Image.Image | str]) -> dict[int, np.ndarray]:
        """The encodings by place, for the items that have any tokens or pixels.

        Only inputs of one shape share a batch. Padding would make an encoding depend on the other
        rows wherever a model counts positions from the left or mixes tokens without a mask.
        """
        encodings: dict[int, np.ndarray] = {}
        try:
            with _LOCK, torch.inference_mode(), torch_limits(available_cores()):
                inputs = list(map(self._inputs, items))
                for places in _batches_of_one_shape(inputs):
                    batch = _joined([inputs[place] for place in places])
                    states = self.model(**batch).last_hidden_state.numpy()
                    encodings.update(zip(places, self._pooled(states)))
        except DensefitError:
            raise
        except (TypeError, ValueError, AttributeError, LookupError, RuntimeError) as error:
            name = type(self.model).__name__
            raise DensefitError(f"{name} cannot serve as an encoder: {one_line(error)}") from error
        if not all(np.isfinite(encoding).all() for encoding in encodings.values()):
            cause = "its outputs are not finite"
            if self._missing_weights:
                examples = listing(self._missing_weights, 2)
                cause = f"it lacks weights that it needs, such as {examples}"
            raise DensefitError(f"{self._folder} cannot serve as an encoder: {cause}")
        return encodings

    def _inputs(self, item: Image.Image | str) -> Tensors:
        if self.takes_pictures:
            return {"pixel_values": self.prepare([item], return_tensors="pt")["pixel_values"]}
        longest = min(_MOST_TOKENS, self.prepare.model_max_length)
        tokens = self.prepare([item], truncation=True, max_length=longest)
        return {name: torch.tensor(ids) for name, ids in tokens.items() if name in self._arguments}

    def _pooled(self, states: np.ndarray) -> np.ndarray:
        if not self.takes_pictures:
            return pool(states, self._modes)
        if states.ndim == 4:  # These are a convolutional network's feature maps.
            return states.mean(axis=(2, 3))
        return np.hstack([states[:, 0], states[:, 1:].mean(axis=1)])


@lru_cache(2)
def open_runner(folder: Path, _files_checksum: str, is_format_2: bool) -> Runner:
    return Runner(folder, is_format_2)


def _joined(inputs: list[Tensors]) -> Tensors:
    return {name: torch.cat([tensors[name] for tensors in inputs]) for name in inputs[0]}


def _batches_of_one_shape(inputs: list[Tensors]) -> list[list[int]]:
    by_shape = defaultdict(list)
    for place, tensors in enumerate(inputs):
        if all(tensor.numel() for tensor in tensors.values()):
            shapes = tuple(tensor.shape for tensor in tensors.values())
            by_shape[shapes].append(place)
    batches = []
    for places in by_shape.values():
        batches += [places[batch] for batch in slices(len(places), _BATCH_SIZE)]
    return batches


def _has_image_processor(folder: Path) -> bool:
    """transformers 5 saves the image processor of a model such as CLIP inside its processor."""
    if (folder / "preprocessor_config.json").exists():
        return True
    nested = folder / "processor_config.json"
    return nested.exists() and "image_processor" in json.loads(nested.read_bytes())


def _load_model(folder: Path) -> tuple[torch.nn.Module, list[str]]:
    """The model, and the names of the weights that its files lack.

    Those become NaN, so that the outputs show whether they matter. An unused head does not.
    """
    config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL_ONLY)
    if hasattr(config, "mask_ratio"):  # A masked autoencoder hides random patches even in use.
        config.mask_ratio = 0.0
    # For a model such as T5, this class loads the encoder without the decoder.
    is_for_text = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
    kind = transformers.AutoModelForTextEncoding if is_for_text else transformers.AutoModel
    model, loading = kind.from_pretrained(
        folder, config=config, use_safetensors=True, output_loading_info=True, **_LOCAL_ONLY
    )
    missing = sorted(loading["missing_keys"])
    weights = model.float().eval().state_dict()
    for name in missing:
        if name in weights and weights[name].is_floating_point():
            weights[name].fill_(torch.nan)
    return getattr(model, "vision_model", model), missing


def _load_tokenizer(folder: Path) -> transformers.PreTrainedTokenizerBase:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **_LOCAL_ONLY)
    words = tokenizer.get_vocab().keys() - {*tokenizer.all_special_tokens}
    # A made-up tokenizer has its special tokens, and at most a mark for the start of a word.
    if len(words - tokenizer.get_added_vocab().keys()) < 2:
        raise DensefitError("its tokenizer's files are missing, so every word would be unknown")
    return tokenizer
