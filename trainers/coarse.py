"""The coarse stage of a cascade: a V-Net that learns, on small copies of the scans, where the labels lie."""

from vesselseg.planners.plan import Context, Plan
from vesselseg.trainers.base import Trainer
from vesselseg.trainers.settings import Settings
from vesselseg.trainers.unet import UNetSettings, UNetTrainer

COARSE_SHARE = 1 / 3  # of a budget in minutes. Of a budget in steps it takes half as many again.
_SHARED = {"seed", "batch_size", "precision", "compile", "forget_after", "enhancement_range"}


def coarse_trainer(plan: Plan, context: Context, fine: Settings) -> Trainer:
    """It never mirrors: which side an organ lies on is much of what there is to learn."""
    spacing = tuple(
        step * factor for step, factor in zip(plan.preprocessing.spacing_mm, context.factor, strict=True)
    )
    preprocessing = plan.preprocessing.model_copy(update={"spacing_mm": spacing})
    own = {"network": context.network, "preprocessing": preprocessing, "mirror_axes": [], "context": None}
    ratio = COARSE_SHARE / (1 - COARSE_SHARE)
    settings = UNetSettings(
        steps=fine.steps and max(round(fine.steps * ratio), 1),
        minutes=fine.minutes and fine.minutes * COARSE_SHARE,
        patch_size=context.patch_size,
        warped_patches=0.9,
        scale_range=1.4,
        elastic_mm=8 * min(spacing),
        contrast_range=0.35 - 0.25 * bool(fine.enhancement_range),
        vessel_patches=0.45,
        **fine.model_dump(include=_SHARED),
    )
    return UNetTrainer(plan.model_copy(update=own), settings)
