"""nnU-Net's plans.json. Its dotted names are compared with known ones, and never imported."""

from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, field_validator, model_validator

from vesselseg.errors import InputError, unknown_name
from vesselseg.io.files import naming
from vesselseg.io.json_files import read_json, validate
from vesselseg.networks.layers import LevelSpec, total_stride
from vesselseg.nnunet.networks import NnUNet
from vesselseg.nnunet.preprocessing import Intensities, NnUNetPreprocessing, Normalization, Resampling, Scheme
from vesselseg.planners.plan import Size

_MOST_STAGES = 10
_MOST_VALUES = 2**31  # one map of each level for one patch; twice what the largest preset needs

Count = Annotated[int, Field(ge=1, le=32)]
Width = Annotated[int, Field(ge=1, le=4096)]
Step = Annotated[float, Field(ge=1e-9, le=1e9)]
_KernelEdge = Literal[1, 3, 5, 7]
_StrideEdge = Literal[1, 2, 3, 4]
_last_name = BeforeValidator(lambda name: name.rpartition(".")[2] if isinstance(name, str) else name)
_per_axis = BeforeValidator(lambda value: [value] * 3 if isinstance(value, int) else value)
_ENCODER_KEYS = ("n_conv_per_stage", "n_blocks_per_stage")


class _NormKeywords(BaseModel, extra="forbid"):
    eps: Annotated[float, Field(ge=1e-5, le=1e-5)] = 1e-5
    affine: Literal[True] = True


class _NonlinKeywords(BaseModel, extra="forbid"):
    negative_slope: Annotated[float, Field(ge=0, le=1)] = 0.01
    inplace: bool = True


class _Keywords(BaseModel, extra="forbid"):
    """Any further keyword would describe a network that we do not build."""

    n_stages: int = Field(ge=2, le=_MOST_STAGES)
    features_per_stage: list[Width]
    kernel_sizes: list[Annotated[tuple[_KernelEdge, _KernelEdge, _KernelEdge], _per_axis]]
    strides: list[Annotated[tuple[_StrideEdge, _StrideEdge, _StrideEdge], _per_axis]]
    encoder: list[Count] = Field(validation_alias=AliasChoices(*_ENCODER_KEYS))
    n_conv_per_stage_decoder: list[Count]
    conv_op: Annotated[Literal["Conv3d"], _last_name] = "Conv3d"
    conv_bias: Literal[True] = True
    norm_op: Annotated[Literal["InstanceNorm3d"], _last_name] = "InstanceNorm3d"
    norm_op_kwargs: _NormKeywords = _NormKeywords()
    nonlin: Annotated[Literal["LeakyReLU"], _last_name] = "LeakyReLU"
    nonlin_kwargs: _NonlinKeywords = _NonlinKeywords()
    dropout_op: Any = None  # idle in prediction
    dropout_op_kwargs: Any = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        lists: list[list[Any]] = [self.features_per_stage, self.kernel_sizes, self.strides, self.encoder]
        if {*map(len, lists), len(self.n_conv_per_stage_decoder) + 1} != {self.n_stages}:
            raise ValueError(f"Its lists do not describe {self.n_stages} stages")
        if self.strides[0] != (1, 1, 1):
            raise ValueError("The first stride must be 1")
        return self

    @property
    def levels(self) -> list[LevelSpec]:
        stages = zip(self.strides, self.kernel_sizes, self.features_per_stage, strict=True)
        return [LevelSpec(stride=stride, kernel=kernel, width=width) for stride, kernel, width in stages]


class _Architecture(BaseModel):
    network_class_name: Literal["PlainConvUNet", "ResidualEncoderUNet"]
    arch_kwargs: _Keywords

    @field_validator("network_class_name", mode="before")
    @classmethod
    def _without_own_package(cls, name: Any) -> Any:
        return name.rpartition(".")[2] if str(name).startswith("dynamic_network_architectures.") else name


class _OldArchitecture(BaseModel):
    """The fields that older plans have in place of `architecture`."""

    UNet_class_name: str
    UNet_base_num_features: Width
    unet_max_num_features: Width
    conv_kernel_sizes: Any
    pool_op_kernel_sizes: Any
    n_conv_per_stage_encoder: list[Count] = Field(max_length=_MOST_STAGES)
    n_conv_per_stage_decoder: Any

    def as_new(self) -> dict[str, Any]:
        widths = [
            self.UNet_base_num_features * 2**stage for stage in range(len(self.n_conv_per_stage_encoder))
        ]
        keywords = {
            "n_stages": len(widths),
            "features_per_stage": [min(width, self.unet_max_num_features) for width in widths],
            "kernel_sizes": self.conv_kernel_sizes,
            "strides": self.pool_op_kernel_sizes,
            "n_conv_per_stage": self.n_conv_per_stage_encoder,
            "n_conv_per_stage_decoder": self.n_conv_per_stage_decoder,
        }
        return {"network_class_name": self.UNet_class_name, "arch_kwargs": keywords}


class _PlansFile(BaseModel):
    configurations: dict[str, dict[str, Any]]
    transpose_forward: list[int]
    image_reader_writer: Literal[
        "SimpleITKIO", "SimpleITKIOWithReorient", "NibabelIO", "NibabelIOWithReorient", "Tiff3DIO"
    ]
    label_manager: Literal["LabelManager"] = "LabelManager"
    foreground_intensity_properties_per_channel: dict[int, Intensities] = Field(
        validation_alias=AliasChoices(
            "foreground_intensity_properties_per_channel", "foreground_intensity_properties_by_modality"
        )
    )


class Configuration(_PlansFile):
    """One configuration, with the fields that all of a file's configurations share."""

    architecture: _Architecture
    patch_size: Size
    spacing: tuple[Step, Step, Step]
    preprocessor_name: Literal["DefaultPreprocessor"]
    normalization_schemes: list[Scheme]
    use_mask_for_norm: list[bool]
    resampling_fn_data: Literal["resample_data_or_seg_to_shape"]
    resampling_fn_data_kwargs: Resampling
    resampling_fn_probabilities: Literal["resample_data_or_seg_to_shape"]
    resampling_fn_probabilities_kwargs: Resampling

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sorted(self.transpose_forward) != [0, 1, 2]:
            raise ValueError("transpose_forward must hold 0, 1 and 2")
        multiple = total_stride(self.architecture.arch_kwargs.levels)
        if np.mod(self.patch_size, multiple).any() or self.patch_size == multiple:
            raise ValueError(f"patch_size must be a multiple of the network's stride {multiple}, and larger")
        if self.resampling_fn_probabilities_kwargs.order > 1:
            raise ValueError("resampling_fn_probabilities_kwargs: an order above 1 is not supported")
        return self

    def preprocessing(self, channels: int) -> NnUNetPreprocessing:
        schemes, masked = self.normalization_schemes, self.use_mask_for_norm
        known = self.foreground_intensity_properties_per_channel
        if min(len(schemes), len(masked)) < channels or not known.keys() >= set(range(channels)):
            raise InputError(f"It does not say how to normalise the {channels} channels of dataset.json.")
        # nnU-Net gives this spacing to every TIFF stack that has no JSON file beside it.
        unscaled = self.image_reader_writer == "Tiff3DIO" and self.spacing == (1, 1, 1)
        return NnUNetPreprocessing(
            reorient=self.image_reader_writer.endswith("WithReorient"),
            transpose=self.transpose_forward,
            spacing=None if unscaled else self.spacing,
            normalization=[Normalization(schemes[at], masked[at], known[at]) for at in range(channels)],
            forth=self.resampling_fn_data_kwargs,
            back=self.resampling_fn_probabilities_kwargs,
        )

    def network(self, channels: int, classes: int) -> NnUNet:
        keywords = self.architecture.arch_kwargs
        levels = keywords.levels
        maps = sum(level["width"] / prod(total_stride(levels[: at + 1])) for at, level in enumerate(levels))
        if (channels + maps + classes) * prod(self.patch_size) > _MOST_VALUES:
            raise InputError(f"The patch_size {self.patch_size} is too large for a network of this width.")
        residual = self.architecture.network_class_name == "ResidualEncoderUNet"
        decoder, slope = keywords.n_conv_per_stage_decoder, keywords.nonlin_kwargs.negative_slope
        return NnUNet(channels, classes, levels, keywords.encoder, decoder, residual, slope)


def read_configuration(path: Path, name: str) -> Configuration:
    shared = read_json(path, _PlansFile)
    with naming(path):
        fields = _with_inherited(shared.configurations, name)
        if fields.get("previous_stage"):
            raise InputError(
                f"{name} is a stage of a cascade, which is not supported. Use a 3d_fullres model."
            )
        if isinstance(patch := fields.get("patch_size"), list) and len(patch) == 2:
            raise InputError(f"{name} is a 2D configuration, which is not supported. Use a 3d_fullres model.")
    source = f"{path}: the configuration {name} is not supported"
    if "architecture" not in fields:
        fields["architecture"] = validate(_OldArchitecture, fields, source).as_new()
    return validate(Configuration, fields | dict(shared), source)


def _with_inherited(configurations: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for _ in range(len(configurations) + 1):
        if name not in configurations:
            raise unknown_name("configuration", name, configurations)
        fields = configurations[name] | fields
        if "inherits_from" not in configurations[name]:
            return fields
        name = str(configurations[name]["inherits_from"])
    raise InputError(f"The configuration {name} inherits from itself.")
