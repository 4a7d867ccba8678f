"""Running an encoder, through transformers. Code that came with its files never runs."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from densefit.support.errors import DensefitError, reading
from densefit.support.team import available_cores
from densefit.support.torch_limits import torch_limits

_MOST_TOKENS = 256


class Runner:
    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.takes_pictures = (folder / "preprocessor_config.json").exists()
        pooling = folder / "1_Pooling/config.json"
        with reading(folder, "an encoder that runs without code of its own"):
            model = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, local_files_only=True
            )
            kind = (
                transformers.AutoImageProcessor
                if self.takes_pictures
                else transformers.AutoTokenizer
            )
            self.prepare = kind.from_pretrained(
                folder, trust_remote_code=False, local_files_only=True
            )
            settings = json.loads(pooling.read_bytes()) if pooling.exists() else {}
        self.uses_first_token = bool(settings.get("pooling_mode_cls_token"))
        self.model = getattr(model, "vision_model", model).float().eval()

    def __call__(self, items: Sequence[Image.Image | str]) -> np.ndarray:
        try:
            with torch.inference_mode(), torch_limits(available_cores()):
                return (self._pictures if self.takes_pictures else self._texts)(items).numpy()
        except (TypeError, ValueError, AttributeError) as error:
            name = type(self.model).__name__
            raise DensefitError(f"{name} cannot serve as an encoder: {error}") from error

    def _pictures(self, pictures: Sequence[object]) -> torch.Tensor:
        pixels = self.prepare(list(pictures), return_tensors="pt")["pixel_values"]
        states = self.model(pixel_values=pixels).last_hidden_state
        if states.ndim == 4:  # A convolutional network's maps.
            return states.mean(dim=(2, 3))
        return torch.cat([states[:, 0], states[:, 1:].mean(dim=1)], dim=1)

    def _texts(self, texts: Sequence[object]) -> torch.Tensor:
        longest = min(_MOST_TOKENS, self.prepare.model_max_length)
        tokens = self.prepare(
            list(texts), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        states, mask = self.model(**tokens).last_hidden_state, tokens["attention_mask"][..., None]
        pooled = states[:, 0] if self.uses_first_token else (states * mask).sum(dim=1)
        return torch.nn.functional.normalize(pooled, dim=1)


@lru_cache(2)
def open_runner(folder: Path, _checksum: str) -> Runner:
    return Runner(folder)
