"""Choosing a device, and the number format that it is fast in."""

import logging
import os

import torch

from vesselseg.batch import keep_threads_within_cores
from vesselseg.errors import InputError

logger = logging.getLogger(__name__)

_OLDEST_TORCH_ON_MPS = "2.9"  # which brought 3D average pooling there


class _UnusableDeviceError(InputError):
    pass


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """`auto` is CUDA where it works. Under torchrun, each process takes its own GPU."""
    keep_threads_within_cores()
    if name == "auto":
        try:
            return choose_device("cuda" if torch.cuda.is_available() else "cpu")
        except _UnusableDeviceError as error:
            logger.warning("%s The CPU is used instead.", error)
            return torch.device("cpu")
    kind, _, index = str(name).partition(":")
    if kind == "mps" and torch.backends.mps.is_available() and torch.__version__ < _OLDEST_TORCH_ON_MPS:
        raise InputError(
            f"Apple's GPUs need torch {_OLDEST_TORCH_ON_MPS} or later. Upgrade it, or use --device cpu."
        )
    if kind == "cpu" or (kind == "mps" and torch.backends.mps.is_available()):
        return torch.device(kind)
    if kind not in ("cuda", "mps") or not (index or "0").isdecimal():
        raise InputError(f"There is no device {name!r}. Choices: auto, cpu, cuda, cuda:N, mps.")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if kind == "mps" or number >= torch.cuda.device_count():
        raise InputError(f"PyTorch finds no device {name} on this machine. Use --device cpu.")
    device = torch.device(kind, number)
    try:
        torch.cuda.set_device(device)  # or NCCL and pinned memory would use the first card
        _try_convolution(device)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise _UnusableDeviceError(f"This build of PyTorch cannot compute on {device}: {cause}") from error
    return device


def _try_convolution(device: torch.device) -> None:
    """A card that is too old or too new for the installed kernels fails only once it is used."""
    ones = torch.ones(1, 1, 2, 2, 2, device=device)
    torch.nn.functional.conv3d(ones, ones).item()


def seed_generator(device: torch.device, seed: int) -> None:
    """Seed what draws random numbers on `device`."""
    if device.type == "mps":
        torch.mps.manual_seed(seed)
    is_cuda = device.type == "cuda"
    (torch.cuda.default_generators[device.index] if is_cuda else torch.default_generator).manual_seed(seed)


def fast_dtype(device: torch.device) -> torch.dtype:
    """16 bits where the hardware computes in them, else float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    if (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()  # not under a limit such as ONEDNN_MAX_CPU_ISA=AVX2
    ):
        return torch.bfloat16
    return torch.float32


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision not in ("auto", "fp32"):
        raise InputError(f"There is no precision {precision!r}. Choices: auto, fp32.")
    return fast_dtype(device) if precision == "auto" else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    mixed = dtype != torch.float32
    return torch.autocast(device.type, dtype if mixed else torch.float16, enabled=mixed)


def move_to[M: torch.nn.Module](module: M, device: torch.device) -> M:
    """Also stores 3D kernels with their channels last, the layout of the fast convolutions."""
    for weight in module.to(device).parameters():
        if weight.ndim == 5 and device.type != "mps":
            weight.data = weight.data.to(memory_format=torch.channels_last_3d)
    return module
