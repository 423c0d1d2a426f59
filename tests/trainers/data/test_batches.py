from itertools import islice
from types import SimpleNamespace

import pytest
import torch

from vesselseg.trainers.data.batches import _cut_ahead


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_crops_come_in_the_order_of_their_steps_and_few_are_cut_ahead(device):
    cut = []
    loader = SimpleNamespace(device=torch.device(device), cut=lambda step: cut.append(step) or step)
    crops = _cut_ahead(loader, 5)
    assert list(islice(crops, 30)) == list(range(5, 35))
    crops.close()
    assert len(cut) <= 40
