"""A test helper for authors of networks."""

from copy import deepcopy

import torch

from vesselseg.networks.base import Network


@torch.no_grad()
def check_network(
    network: Network, *, channels: int, classes: int, size: tuple[int, ...] | None = None
) -> None:
    """Raise AssertionError, with the rule's name, if a network breaks one of the rules of `Network`.

    Parameters
    ----------
    network : Network
        As built, or trained. It is not changed.
    channels, classes : int
        What it was built with. `classes` leaves out the background.
    size : (Z, Y, X) in voxels, optional
        For a network that takes only one size.
    """
    network, generator = deepcopy(network).eval(), torch.Generator().manual_seed(0)
    multiple = network.multiple

    def run(scans: torch.Tensor, rule: str) -> torch.Tensor:
        try:
            logits = network(scans)
        except RuntimeError as error:
            raise AssertionError(f"{rule}: it fails on an input of {tuple(scans.shape)}.") from error
        _hold(logits.shape == (len(scans), classes, *scans.shape[2:]), "logits", "one map per vessel class")
        _hold(bool(logits.isfinite().all()), "logits", "finite values")
        return logits

    scans = torch.randn(2, channels, *(size or [3 * step for step in multiple]), generator=generator)
    logits = run(scans, "multiple")
    _hold(_agree(run(scans[:1], "logits"), logits[:1]), "logits", "a result that the batch does not change")

    for axis, reach in enumerate(network.reach or ()):
        halo = -(-reach // multiple[axis]) * multiple[axis]
        cut, shape = 2 * multiple[axis], [2 * step for step in multiple]
        shape[axis] = 2 * (halo + cut)
        long = torch.randn(1, channels, *shape, generator=generator)
        whole = run(long, "multiple").narrow(axis + 2, halo + cut, halo + cut)
        tile = run(long.narrow(axis + 2, cut, 2 * halo + cut), "multiple").narrow(axis + 2, halo, halo + cut)
        _hold(_agree(tile, whole), "reach", f"a tile with a halo of {reach} that equals the whole")

    network.fold()
    _hold(_agree(run(scans, "fold"), logits), "fold", "the same logits afterwards")


def _agree(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool((first - second).abs().max() <= 1e-4 * second.std() + 1e-5 * second.abs().max())


def _hold(condition: bool, rule: str, expected: str) -> None:
    if not condition:
        raise AssertionError(f"{rule}: expected {expected}.")
