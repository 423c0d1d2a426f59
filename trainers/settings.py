"""The numbers that a training run can be given, with `--set KEY=VALUE`."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from vesselseg.planners.plan import Augmentation, ContrastRange, Ratio, Record, Share, Size

Schedule = Literal["trapezoid", "polynomial", "restarts"]

_MILD = Augmentation()
_Value = TypeVar("_Value")

# Marks a setting that only a trainer's hooks read. It is refused for a trainer whose own hooks do not.
FOR_HOOKS = "for hooks"
ForHooks = Annotated[_Value, FOR_HOOKS]


class Settings(Record):
    """What every trainer has. The plan supplies or overrides some defaults: see `Trainer.defaults`."""

    steps: PositiveInt | None = None
    steps_per_case: PositiveInt | None = None  # gives the default budget, in place of the trainer's rule
    minutes: PositiveFloat | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    patch_size: Size
    batch_size: Annotated[int, Field(ge=1, le=1024)]
    precision: Literal["auto", "fp32"] = "auto"
    compile: Literal["auto"] | bool = "auto"

    optimizer: ForHooks[Literal["muon", "adamw"]] = "muon"
    learning_rate: ForHooks[PositiveFloat] = 4e-3
    weight_decay: ForHooks[NonNegativeFloat] = 0.01
    forget_after: PositiveInt | None = None  # steps; by default the trainer's budget for the fold
    schedule: Schedule = "trapezoid"
    fixed_norms_from: ForHooks[Share] = 0.5  # batch norm keeps its statistics after this share of the budget

    dice_weight: ForHooks[NonNegativeFloat] = 1.0
    cross_entropy_weight: ForHooks[NonNegativeFloat] = 1.0
    skeleton_weight: ForHooks[NonNegativeFloat] = 0.0

    vessel_patches: Share = 0.6  # near a centreline
    edge_patches: Share = 0.2  # near anything that stands out; the rest lie anywhere
    far_background: ForHooks[Share] = 0.005  # that counts, where a coarse network rules out other structures
    warped_patches: Share = _MILD.warped_patches
    rotation: NonNegativeFloat = 0.2  # the spread of the angle about each axis, in radians
    scale_range: Ratio = _MILD.scale_range
    contrast_range: ForHooks[ContrastRange] = _MILD.contrast_range
    noise_range: ForHooks[ContrastRange] = _MILD.noise_range
    saturated_patches: ForHooks[Share] = _MILD.saturated_patches
    enhancement_range: ForHooks[ContrastRange] = _MILD.enhancement_range
    elastic_mm: NonNegativeFloat = 0.0
    intensity_augmentation: ForHooks[NonNegativeFloat] = 1.0
    mirror: ForHooks[bool] = True

    labelled_cases: PositiveInt | None = None  # keep this many labels, and treat the rest as unlabelled
    label_seed: NonNegativeInt | None = None  # draws them; by default `seed` does
    calibrate: bool = True
