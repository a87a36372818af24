"""The CIFAR augmentation, applied to a whole batch at once."""

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from labcore.data.transfer import send

BRIGHTNESS = 63 / 255


def augment(images: Tensor, random: np.random.Generator) -> Tensor:
    """Shift with zero padding, flip and rescale uint8 images; gives floats on the same scale."""
    count, channels, height, width = images.shape
    pad = max(1, round(min(height, width) / 8))  # 4 pixels at 28×28 and 32×32
    rows = random.integers(2 * pad + 1, size=(count, 1)) + np.arange(height)
    columns = random.integers(2 * pad + 1, size=(count, 1)) + np.arange(width)
    columns = np.where(random.random((count, 1)) < 0.5, columns[:, ::-1], columns)
    factors = random.uniform(1 - BRIGHTNESS, 1 + BRIGHTNESS, (count, 1, 1, 1)).astype(np.float32)

    lines = send(np.hstack([rows * (width + 2 * pad), columns]), images.device)
    pixels = lines[:, :height, None] + lines[:, None, height:]
    padded = F.pad(images, (pad, pad, pad, pad)).flatten(2)
    cropped = padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1))
    return (cropped.view(images.shape) * send(factors, images.device)).clamp_(max=255)
