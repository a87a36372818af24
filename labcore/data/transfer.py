"""From the host's arrays to a device's tensors, without waiting for the device."""

import numpy as np
import torch
from torch import Tensor


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """On the CPU the tensor shares the array's memory."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    if device.type == "cuda":
        tensor = tensor.pin_memory()  # a copy from pageable memory may wait for all queued work
    return tensor.to(device, non_blocking=True)
