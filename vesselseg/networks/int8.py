"""Convolutions in 8-bit integers, for x86 CPUs without bfloat16. They take about half the time of float32."""

from math import isfinite
from typing import Any

import torch
from torch import Tensor, nn

_WEIGHT_LEVELS = 63  # AVX2 adds two products in 16 bits, which larger weights would overflow
_INPUT_LEVELS = 254  # leaves one for rounding the zero


def is_supported() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Int8Convolution(nn.Module):
    """Stands in for `layer` when predicting. Each input is scaled by its own range; outputs are float32."""

    transposed = False

    def __init__(self, layer: nn.Conv3d) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias
        self.geometry: tuple[Any, ...] = layer.stride, layer.padding, layer.dilation, layer.groups
        steps = self.weight.abs().amax((1, 2, 3, 4), keepdim=True).clamp(min=1e-12) / _WEIGHT_LEVELS
        whole, steps = (self.weight / steps).round().to(torch.int8).contiguous(), steps.flatten()
        packed = torch.ops.onednn.qconv_prepack(whole, steps, 1.0, 0, *self.geometry, None)
        self.kernel = packed, steps, torch.zeros(len(steps), dtype=torch.long)

    def forward(self, features: Tensor) -> Tensor:
        least, most = (end.item() for end in features.movedim(1, -1).aminmax())
        if not isfinite(most - least):  # bytes would hide it from the caller's check
            return nn.functional.conv3d(features, self.weight, self.bias, *self.geometry)
        step = max(max(most, 0) - min(least, 0), 1e-12) / _INPUT_LEVELS
        zero = round(-min(least, 0) / step)
        whole = torch.add(torch.tensor(zero + 0.5), features, alpha=1 / step).to(torch.uint8)
        as_float32: tuple[Any, ...] = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qconv3d_pointwise(
            whole, step, zero, *self.kernel, self.bias, *self.geometry, *as_float32
        )
