"""One float32 patch through nnU-Net's default U-Net: our network, and torch's layers as nnU-Net uses them.

ONEDNN_MAX_CPU_ISA=AVX2 python benchmarks/nnunet_patch.py [--patch 32 96 96]

It needs no nnU-Net and takes seconds. nnunet_models.py times the whole of both programs.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vesselseg.inference.device import move_to
from vesselseg.nnunet.networks import NnUNet

WIDTHS = (32, 64, 128, 256, 320)


def with_torchs_layers(network: NnUNet, features: Tensor) -> Tensor:
    def run(stage: nn.Module, values: Tensor) -> Tensor:
        for unit in stage:
            values = F.instance_norm(unit.conv(values), weight=unit.norm.weight, bias=unit.norm.bias)
            F.leaky_relu_(values, unit.slope)
        return values

    skips = [features := run(stage, features) for stage in network.encoder][:-1]
    for up, stage in zip(network.ups, network.decoder, strict=True):
        features = run(stage, torch.cat([up(features), skips.pop()], dim=1))
    return network.heads[-1](features)


def fastest(work: Callable[[], Tensor], repeats: int) -> tuple[float, Tensor]:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        with torch.inference_mode():
            logits = work()
        seconds.append(time.process_time() - start)
    return min(seconds), logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patch", type=int, nargs=3, default=[32, 96, 96], help="multiples of 16")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    levels = [{"stride": (1 + (width > 32),) * 3, "kernel": (3, 3, 3), "width": width} for width in WIDTHS]
    network, scan = NnUNet(1, 1, levels, [2] * 5, [2] * 4, False).eval(), torch.randn(1, 1, *arguments.patch)
    theirs, expected = fastest(lambda: with_torchs_layers(network, scan), arguments.repeats)
    move_to(network, torch.device("cpu"))
    ours, found = fastest(lambda: network(scan), arguments.repeats)
    print(f"CPU time: ours {ours:.2f} s, torch's layers {theirs:.2f} s, {theirs / ours:.1f}× as fast")
    print(f"Logits differ by {(found - expected).abs().max():.1e} at most")


if __name__ == "__main__":
    main()
