"""Optimisers, and learning rates as a function of how much of the budget is spent."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from vesselseg.inference.device import choose_dtype
from vesselseg.trainers.settings import Settings

SCHEDULES: dict[str, Callable[[float], float]] = {
    "trapezoid": lambda spent: min(0.01 + 20 * spent, 1, 1.5 * (1 - spent)),
    "polynomial": lambda spent: (1 - spent) ** 0.9,
    "restarts": lambda spent: (1 + math.cos(math.pi * (2 * spent % 1))) / 2,  # two cosine cycles
}

_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_SMALLEST_MATRIX = 16
_SHORTEST_MEMORY = 100  # steps


def orthogonalized(matrix: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """`matrix` with all singular values brought near 1, by five Newton–Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalized(matrix.T, dtype).T
    a, b, c = _NEWTON_SCHULZ
    result = (matrix / (matrix.norm() + 1e-7)).to(dtype)
    for _ in range(5):
        gram = result @ result.T
        result = torch.addmm(result, torch.addmm(gram, gram, gram, beta=b, alpha=c), result, beta=a)
    return result


class Muon(torch.optim.Optimizer):
    """Momentum whose update is orthogonalised per layer, and scaled to the size of AdamW's.

    Unlike torch's, it takes convolution kernels.
    """

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, weight_decay: float, precision: str = "auto"
    ) -> None:
        self.precision = precision
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if not self.state[weight]:
                    self.state[weight]["average"] = torch.zeros_like(weight)
                average = self.state[weight]["average"].lerp_(weight.grad, 1 - group["momentum"])
                direction = weight.grad.lerp(average, group["momentum"]).movedim(1, -1)
                update = orthogonalized(direction.flatten(1), choose_dtype(self.precision, weight.device))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                size = group["lr"] * 0.2 * math.sqrt(max(update.shape))
                weight.sub_(update.reshape(direction.shape).movedim(-1, 1), alpha=size)


def raise_weight_decay(optimizer: torch.optim.Optimizer, base_rates: Sequence[float], steps: int) -> None:
    """Raise weight decay until weights last about half of `steps`, which is too short to memorise cases."""
    if isinstance(optimizer, Muon | torch.optim.AdamW):  # whose decay is a share of the learning rate
        for group, rate in zip(optimizer.param_groups, base_rates, strict=True):
            if group["weight_decay"] and rate:
                group["weight_decay"] = max(group["weight_decay"], 2 / (rate * max(steps, _SHORTEST_MEMORY)))


def make_optimizers(module: nn.Module, settings: Settings) -> list[torch.optim.Optimizer]:
    """AdamW; with `optimizer="muon"`, Muon for the weight matrices before the head."""
    matrices: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in module.named_parameters():
        is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= _SMALLEST_MATRIX
        is_hidden = name.endswith("weight") and "head" not in name
        (matrices if settings.optimizer == "muon" and is_matrix and is_hidden else others).append(weight)
    rate, decay = settings.learning_rate, settings.weight_decay
    adam = torch.optim.AdamW(others, rate, weight_decay=decay, fused=True)
    return [adam, Muon(matrices, rate, decay, settings.precision)] if matrices else [adam]
