"""Whether torch can compute on a GPU here. It can see a card for which it has no kernels."""

import torch


def gpu_problem(number: int = 0) -> str | None:
    if torch.version.cuda is None and torch.version.hip is None:
        return "this build of torch is for CPUs alone"
    if not torch.cuda.is_available():
        return "torch sees no GPU; there must be one, with a driver for its CUDA (580 or newer for CUDA 13)"
    if number >= (count := torch.cuda.device_count()):
        return f"this machine has {count} CUDA devices"
    try:
        torch.ones(1, device=f"cuda:{number}").item()
    except RuntimeError as error:
        return f"torch cannot compute on its GPU ({str(error).strip().partition(chr(10))[0]})"
    return None
