"""Making an MNIST digit look like a phone photo."""

import io

import numpy as np
from PIL import Image


def photograph(digit: np.ndarray, random: np.random.Generator) -> Image.Image:
    """Enlarged, dark, off centre, on unevenly lit and grainy paper, as a JPEG."""
    height, width, side = 480, 640, int(random.integers(140, 400))
    ink = Image.new("L", (width, height))
    corner = int(random.integers(width - side)), int(random.integers(height - side))
    ink.paste(Image.fromarray(digit[..., 0]).resize((side, side), Image.Resampling.BICUBIC), corner)
    down, across = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    light = 180 + random.uniform(-35, 35) * down + random.uniform(-35, 35) * across - 25 * across**2
    levels = light * (1 - 0.8 * np.asarray(ink) / 255) + random.normal(0, 4, light.shape)
    file = io.BytesIO()
    Image.fromarray(levels.clip(0, 255).astype(np.uint8)).convert("RGB").save(file, "JPEG")
    return Image.open(file)
