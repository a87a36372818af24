"""From the host's arrays to a device's tensors, without waiting for a CUDA device."""

import numpy as np
import torch
from torch import Tensor


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """On the CPU the tensor shares the array's memory."""
    tensor = torch.from_numpy(array)
    if device.type == "cpu":
        return tensor
    if device.type != "cuda":
        return tensor.to(device)  # unless it blocks, mps may read the array after it is freed
    # A copy from pageable memory may wait for all queued work.
    return tensor.pin_memory().to(device, non_blocking=True)
