"""Fitting the built-in model's weights to a planned V-Net of other strides, depth, channels or classes."""

from math import log
from typing import Any

import torch
from torch import Tensor

from vesselseg.inference.model_file import NetworkSpec, read_card, read_network
from vesselseg.io.model_paths import BUILT_IN_MODEL
from vesselseg.networks.base import Network
from vesselseg.networks.local_contrast import VIEWS

_NEW_LEVEL_GAIN = 0.1  # a level that the built-in model lacks starts nearly silent


def takes_built_in_weights(spec: NetworkSpec) -> bool:
    theirs, ours = read_card(BUILT_IN_MODEL).network.settings, spec.settings

    def outline(settings: dict[str, Any]) -> tuple:
        widths = [level["width"] for level in settings["levels"][: len(theirs["levels"])]]
        return widths, settings["norm"], settings.get("local_contrast"), settings["encoder"][:2]

    return spec.name == "vnet" and outline(ours) == outline(theirs)


def _reduced(weight: Tensor, shape: torch.Size | tuple[int, ...], *, average: bool = False) -> Tensor:
    """Where an axis has shrunk to 1, the layer acts as it would on a scan with those planes repeated."""
    for axis, size in enumerate(shape):
        if size == 1:
            weight = (weight.mean if average else weight.sum)(axis, keepdim=True)
    return weight


def built_in_weights(network: Network, spec: NetworkSpec, channels: int, classes: int) -> dict[str, Tensor]:
    """The first channel gets the learned filters, and every class starts as an equal share of a vessel."""
    theirs = read_network(BUILT_IN_MODEL, read_card(BUILT_IN_MODEL)).state_dict()
    ours, block = network.state_dict(), spec.settings["levels"][0]["stride"]
    if len(spec.settings["levels"]) > 3:  # the last convolution moves behind the deeper levels
        theirs = {name.replace("encoder.2.2.", "decoder.2.0."): value for name, value in theirs.items()}
        theirs["ups.2.1.weight"] = _NEW_LEVEL_GAIN * ours["ups.2.1.weight"]

    def for_channels(weight: Tensor, axis: int) -> Tensor:
        return torch.stack([weight, *[torch.zeros_like(weight)] * (channels - 1)], axis)

    first = theirs["encoder.0.0.0.weight"].unflatten(1, (VIEWS, 2, 2, 2))
    theirs["encoder.0.0.0.weight"] = for_channels(_reduced(first, (0, 0, *block)), 5).flatten(1, 5)
    for name in ("head.linear.weight", "head.linear.bias"):
        rows = _reduced(theirs[name].unflatten(0, (1 + VIEWS, 2, 2, 2)), (0, *block), average=True)
        offsets = torch.stack([rows[0] - log(classes) * name.endswith("bias")] * classes, 3).flatten(0, 3)
        theirs[name] = torch.cat([offsets, for_channels(rows[1:], 4).flatten(0, 4)])[: len(ours[name])]
    return {
        name: _reduced(value, ours[name].shape, average=name.startswith("ups."))
        for name, value in theirs.items()
    }
