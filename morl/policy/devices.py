"""The device that this process runs models on."""

import os

import torch


def enabled(variable: str) -> bool:
    """Whether `accelerate launch` switched something on."""
    return os.environ.get(variable, "").lower() in ("true", "1")


def device() -> torch.device:
    if torch.cuda.is_available() and not enabled("ACCELERATE_USE_CPU"):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")
