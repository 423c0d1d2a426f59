"""What the trainer and the predictor expect of a network."""

from torch import Tensor, nn

from vesselseg.networks.on_demand import SparseLogits


class Network(nn.Module):
    """Maps scans (N, channels, Z, Y, X) to logits (N, classes, Z, Y, X).

    The constructor takes `channels`, `classes` and further keywords that JSON can hold. The trainer and the
    predictor rely on four rules, which `vesselseg.networks.checks.check_network` tests:

    logits
        One finite map per vessel class, of the input's size. The background's logit is 0 by definition, so
        one class is a plain sigmoid. In evaluation mode, one scan of a batch does not affect another.
    multiple
        It takes any input whose sizes (z, y, x) are multiples of these.
    reach
        An output depends on no input over this many voxels (z, y, x) away, counted from a tile's edge that
        lies on a multiple. Tiles with that halo then give the whole scan's result. None stands for any
        distance, as with instance norm or attention, and tiles are then blended.
    fold
        `fold()` leaves the logits as they are.
    """

    multiple: tuple[int, ...] = (1, 1, 1)
    reach: tuple[int, ...] | None = None
    # Peak activations per input voxel when predicting, which sets the size of tiles.
    values_per_voxel: float = 128
    # Whether scans must arrive in float32 even under mixed precision.
    precise_input: bool = False

    def fold(self) -> None:
        """Rewrite the layers to predict the same, faster. The network cannot be trained afterwards."""

    def quantize(self) -> None:
        """After `fold`, let layers compute in 8 bits on the CPU, where that hardly changes a mask."""

    def on_demand(self, scan: Tensor) -> SparseLogits | None:
        """For a scan (1, channels, Z, Y, X), the same logits only where they are asked for, if it can."""
        return None


def against_background(logits: Tensor) -> Tensor:
    """Turn softmax logits, background first, into the equivalent logits of a `Network`."""
    return logits[:, 1:] - logits[:, :1]


def log_normalizer(logits: Tensor) -> Tensor:
    """What to subtract (N, 1, ...) from a `Network`'s logits to get log-probabilities."""
    return nn.functional.softplus(logits if logits.shape[1] == 1 else logits.logsumexp(1, keepdim=True))


def class_probabilities(logits: Tensor) -> Tensor:
    """Probabilities (N, classes, ...). What they leave of 1 is the background's."""
    return logits.sigmoid() if logits.shape[1] == 1 else (logits - log_normalizer(logits)).exp()
