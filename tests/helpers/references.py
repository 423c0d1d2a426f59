"""Outside implementations that the tests compare with."""

import torch


def import_monai():
    """MONAI 1.6 decorates classes with `torch.jit.interface`, which torch 2.16 no longer has."""
    vars(torch.jit).setdefault("interface", lambda kind: kind)
    import monai

    return monai
