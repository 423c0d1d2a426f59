"""Starting a run from a trained model."""

import logging
from pathlib import Path

import torch

from vesselseg.errors import InputError
from vesselseg.geometry.grid import round_up
from vesselseg.inference.model_file import read_card, read_network
from vesselseg.io.files import PathLike
from vesselseg.io.model_paths import find_model_files
from vesselseg.networks.layers import total_stride
from vesselseg.planners.plan import NetworkPlan, Plan
from vesselseg.trainers.base import Trainer

logger = logging.getLogger(__name__)


def plan_for(plan: Plan, start: Path) -> Plan:
    """The plan with the network of the model that is fine-tuned, if that is a planned V-Net."""
    card = read_card(start)
    if card.network.name != "vnet" or len(card.channels) != len(plan.channels):
        return plan
    settings = card.network.settings
    network = NetworkPlan(**{name: settings[name] for name in NetworkPlan.model_fields if name in settings})
    multiple = total_stride(settings["levels"])
    patch = tuple(map(round_up, plan.patch_size, multiple, strict=True))
    return plan.model_copy(update={"network": network, "patch_size": patch})


def initial_model(init: PathLike, folder: Path) -> Path:
    """Of a run, the same fold: another fold's model may have been fitted to this one's validation cases."""
    files = find_model_files(init)
    start = next((path for path in files if path.parent.name == folder.name), files[0])
    if start.resolve().parent == folder.resolve():
        raise InputError(
            f"{start} cannot be fine-tuned into its own folder. Give the new run another --name."
        )
    if start.resolve().parents[2:3] == folder.resolve().parents[1:2] and folder.name not in (
        "fold_all",
        start.parent.name,
    ):
        logger.warning(
            "%s may have seen the validation cases of %s, which would flatter it.", start, folder.name
        )
    return start


def fitting_weights(path: Path, trainer: Trainer) -> dict[str, torch.Tensor]:
    """A model's weights for fine-tuning. Only the head may differ, as it does with other classes."""
    card = read_card(path)
    theirs, ours = read_network(path, card).state_dict(), trainer.network.state_dict()
    fitting = {
        name: value for name, value in theirs.items() if name in ours and value.shape == ours[name].shape
    }
    if misfits := [name for name in (ours | theirs) if name not in fitting and not name.startswith("head.")]:
        raise InputError(
            f"The network of {path} ({card.trainer}) is not the one to be trained: {misfits[0]} differs."
            " Use its trainer, preset and channels."
        )
    return fitting
