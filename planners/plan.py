"""The plan: every choice made for a dataset, in one editable file. All triples are (z, y, x)."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from vesselseg.io.classes import Labels
from vesselseg.io.stamps import digest

Edge = Annotated[int, Field(ge=1, le=1024)]
Size = tuple[Edge, Edge, Edge]
Ratio = Annotated[float, Field(ge=1, le=4)]
Share = Annotated[float, Field(ge=0, le=1)]
ContrastRange = Annotated[float, Field(ge=0, le=3)]
Stride = tuple[Literal[1, 2], Literal[1, 2], Literal[1, 2]]
Kernel = tuple[Literal[1, 3], Literal[1, 3], Literal[1, 3]]


class Record(BaseModel):
    """Stored settings: immutable, and strict about field names."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Levels(Record):
    """Bring each scan's tissue to 0 and its blood to 4, and even out shading."""

    method: Literal["levels"] = "levels"
    dark_vessels: bool = False


class PerScan(Record):
    """Scale each scan by all its voxels: by their mean and deviation, or by their range."""

    method: Literal["per_scan", "per_scan_range"] = "per_scan"


class Window(Record):
    """Clip to a window, then scale every scan alike. For CT, whose values are absolute."""

    method: Literal["ct"] = "ct"
    low: float
    high: float
    mean: float
    std: PositiveFloat

    @model_validator(mode="after")
    def _is_open(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        return self


class Preprocessing(Record):
    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    tolerance: tuple[Ratio, Ratio, Ratio]  # an axis within this factor of the spacing is not resampled
    normalization: list[
        Annotated[Levels | PerScan | Window, Field(discriminator="method")]
    ]  # one per channel
    half_filled_slices: bool = False  # whether a slice thicker than the plan's counts if half of it is vessel


class Level(Record):
    """One resolution of a U-shaped network."""

    stride: Stride  # from the level above; for the first level, from the scan
    kernel: Kernel
    width: Annotated[int, Field(ge=1, le=1024)]


class NetworkPlan(Record):
    norm: Literal["batch", "instance"]
    levels: Annotated[list[Level], Field(min_length=1, max_length=7)]
    local_contrast: bool = False  # also show the network each voxel against its surroundings


class Context(Record):
    """A second network, on a copy of the scan that is smaller by `factor`, which vetoes other trees."""

    factor: Size
    patch_size: Size
    network: NetworkPlan


class Augmentation(Record):
    """How much training varies its patches. These are the defaults of the settings of the same names."""

    warped_patches: Share = 0.3
    scale_range: Ratio = 1.25
    contrast_range: ContrastRange = 0.2
    noise_range: ContrastRange = 0.25
    saturated_patches: Share = 0.0
    enhancement_range: ContrastRange = 0.0


class Task(Record):
    """What goes in and what comes out: the part of a plan that its models carry with them."""

    channels: Annotated[list[str], Field(min_length=1)]
    labels: Labels
    preprocessing: Preprocessing
    mirror_axes: list[Literal[0, 1, 2]]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.preprocessing.normalization) != len(self.channels):
            raise ValueError("preprocessing.normalization needs one entry per channel")
        if len(set(self.mirror_axes)) < len(self.mirror_axes):
            raise ValueError("mirror_axes names an axis twice")
        return self


class Plan(Task):
    format_version: Literal[1] = 1
    patch_size: Size
    batch_size: Annotated[int, Field(ge=1, le=1024)]
    network: NetworkPlan
    context: Context | None = None
    augmentation: Augmentation = Augmentation()
    reasons: dict[str, str] = {}
    checksum: str = ""  # of what the planner wrote, to tell an edited plan

    def digest(self) -> str:
        """Of the choices that the plan was given, so that a later field with a default does not change it."""
        return digest(
            self.model_dump(exclude={"reasons", "checksum"}, exclude_unset=True)
            | {"format_version": self.format_version}
        )
