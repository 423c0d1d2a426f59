"""A 3×3×3 convolution with half the multiplications, for CPUs in float32.

Along z, Winograd's F(4, 3) turns 6 input planes into 4 output planes by 6 convolutions in 2D, not 12
(Lavin and Gray, Fast algorithms for convolutional neural networks, 2016).
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_PLANES = 4
_INPUT = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_KERNEL_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_OUTPUT = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]


def convolve(parts: Sequence[Tensor], weight: Tensor, out: Tensor) -> None:
    """Convolve with zero padding, a few planes at a time, so that no further volume is allocated.

    Parameters
    ----------
    parts : tensors (Z, Y, X, channels)
        The input is their concatenation along the channels.
    weight : tensor (output channels, input channels, 3, odd, odd)
    out : contiguous tensor (Z, Y, X, output channels)
        It may be one of the `parts`.
    """
    forth, back = weight.new_tensor(_INPUT), weight.new_tensor(_OUTPUT)
    kernels = torch.einsum("pz,oizyx->poyxi", weight.new_tensor(_KERNEL_TIMES_24) / 24, weight)
    kernels, padding = kernels.contiguous().movedim(-1, 2), [size // 2 for size in weight.shape[3:]]
    slab = weight.new_zeros(_PLANES + 2, *out.shape[1:3], weight.shape[1])
    mixed, products = torch.empty_like(slab), weight.new_empty(_PLANES + 2, *out.shape[1:])
    for start in range(0, len(out), _PLANES):
        slab[0] = slab[_PLANES]  # in `parts`, that plane may have been overwritten
        planes = [part[start : start + _PLANES + 1] for part in parts]
        torch.cat(planes, dim=-1, out=slab[1 : 1 + len(planes[0])])
        slab[1 + len(planes[0]) :] = 0
        torch.mm(forth, slab.flatten(1), out=mixed.flatten(1))
        for plane, kernel, product in zip(mixed, kernels, products, strict=True):
            image = plane[None].movedim(-1, 1)
            product.copy_(
                torch.mkldnn_convolution(image, kernel, None, padding, (1, 1), (1, 1), 1)[0].movedim(0, -1)
            )
        done = out[start : start + _PLANES].flatten(1)
        torch.mm(back[: len(done)], products.flatten(1), out=done)
