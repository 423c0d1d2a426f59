"""Model folders in nnU-Net's format, and its networks and preprocessing written out as a reference."""

import json
from collections import OrderedDict

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import binary_fill_holes, map_coordinates
from skimage.transform import resize

WIDTHS, KERNELS, STRIDES = [4, 8, 8], [[1, 3, 3], [3, 3, 3], [3, 3, 3]], [[1, 1, 1], [1, 2, 2], [2, 2, 2]]
ENCODER, DECODER, PATCH = [1, 2, 2], [2, 1], [8, 16, 16]
INTENSITIES = {"mean": 60.0, "std": 20.0, "percentile_00_5": 10.0, "percentile_99_5": 90.0}


class ReferenceNetwork:
    """A function of a state dict with nnU-Net's keys. It draws each weight when it first needs it."""

    def __init__(self, *, residual=False, classes=1, seed=0):
        self.residual, self.classes = residual, classes
        self.weights, self.random = OrderedDict(), torch.Generator().manual_seed(seed)
        logits = self(torch.randn(1, 1, *PATCH, generator=self.random))
        self.weights["decoder.seg_layers.1.bias"] -= logits.mean((0, 2, 3, 4))  # so that every class occurs

    def weight(self, name, *shape):
        if name not in self.weights:
            self.weights[name] = torch.randn(shape, generator=self.random) * 0.5 + name.endswith(
                "norm.weight"
            )
        return self.weights[name]

    def unit(self, name, x, width, kernel, stride=1, *, bias=True, relu=True):
        weight = self.weight(f"{name}.conv.weight", width, x.shape[1], *kernel)
        self.weights[f"{name}.all_modules.0.weight"] = weight
        bias = self.weight(f"{name}.conv.bias", width) if bias else None
        x = F.conv3d(x, weight, bias, stride, [edge // 2 for edge in kernel])
        gain, shift = (self.weight(f"{name}.norm.{part}", width) for part in ("weight", "bias"))
        x = F.instance_norm(x, weight=gain, bias=shift)
        return F.leaky_relu(x, 0.01) if relu else x

    def block(self, name, x, width, kernel, stride):
        skip = F.avg_pool3d(x, stride)
        if x.shape[1] != width:
            skip = self.unit(f"{name}.skip.1", skip, width, [1, 1, 1], bias=False, relu=False)
        x = self.unit(f"{name}.conv1", x, width, kernel, stride)
        return F.leaky_relu(self.unit(f"{name}.conv2", x, width, kernel, relu=False) + skip, 0.01)

    def __call__(self, x):
        """Softmax logits, with the background first."""
        if self.residual:
            x = self.unit("encoder.stem.convs.0", x, WIDTHS[0], KERNELS[0])
        layer, part = (self.block, "blocks") if self.residual else (self.unit, "0.convs")
        skips = []
        for at, count in enumerate(ENCODER):
            for index in range(count):
                stride = 1 if index else STRIDES[at]
                x = layer(f"encoder.stages.{at}.{part}.{index}", x, WIDTHS[at], KERNELS[at], stride)
            skips.append(x)
        for at, count in enumerate(DECODER):
            width, stride = WIDTHS[-2 - at], STRIDES[-1 - at]
            up, head = f"decoder.transpconvs.{at}", f"decoder.seg_layers.{at}"
            weight = self.weight(f"{up}.weight", x.shape[1], width, *stride)
            x = torch.cat(
                [F.conv_transpose3d(x, weight, self.weight(f"{up}.bias", width), stride), skips[-2 - at]], 1
            )
            for index in range(count):
                x = self.unit(f"decoder.stages.{at}.convs.{index}", x, width, KERNELS[-2 - at])
            weight = self.weight(f"{head}.weight", self.classes + 1, width, 1, 1, 1)
            logits = F.conv3d(x, weight, self.weight(f"{head}.bias", self.classes + 1))
        return logits

    def state_dict(self):
        aliases = {
            f"decoder.{name}": value for name, value in self.weights.items() if name.startswith("encoder")
        }
        return OrderedDict(self.weights | aliases)


def configuration(*, residual=False, old=False):
    name = "ResidualEncoderUNet" if residual else "PlainConvUNet"
    new_network = {
        "architecture": {
            "network_class_name": f"dynamic_network_architectures.architectures.unet.{name}",
            "arch_kwargs": {
                "n_stages": 3,
                "features_per_stage": WIDTHS,
                "conv_op": "torch.nn.modules.conv.Conv3d",
                "kernel_sizes": KERNELS,
                "strides": STRIDES,
                "n_blocks_per_stage" if residual else "n_conv_per_stage": ENCODER,
                "n_conv_per_stage_decoder": DECODER,
                "conv_bias": True,
                "norm_op": "torch.nn.modules.instancenorm.InstanceNorm3d",
                "norm_op_kwargs": {"eps": 1e-5, "affine": True},
                "dropout_op": None,
                "dropout_op_kwargs": None,
                "nonlin": "torch.nn.LeakyReLU",
                "nonlin_kwargs": {"inplace": True},
            },
        }
    }
    old_network = {
        "UNet_class_name": name,
        "UNet_base_num_features": 4,
        "unet_max_num_features": 8,
        "conv_kernel_sizes": KERNELS,
        "pool_op_kernel_sizes": STRIDES,
        "n_conv_per_stage_encoder": ENCODER,
        "n_conv_per_stage_decoder": DECODER,
    }
    resampling = {"is_seg": False, "order_z": 0, "force_separate_z": None}
    return (old_network if old else new_network) | {
        "preprocessor_name": "DefaultPreprocessor",
        "patch_size": PATCH,
        "spacing": [1.0, 0.5, 0.5],
        "normalization_schemes": ["ZScoreNormalization"],
        "use_mask_for_norm": [True],
        "resampling_fn_data": "resample_data_or_seg_to_shape",
        "resampling_fn_data_kwargs": resampling | {"order": 3},
        "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
        "resampling_fn_probabilities_kwargs": resampling | {"order": 1},
    }


def write_checkpoint(path, weights, **changes):
    content = {
        "network_weights": weights,
        "logging": {"mean_fg_dice": [np.float32(0.5)], "val_losses": [np.float64(0.1)], "dice": np.ones(2)},
        "init_args": {"configuration": "3d_fullres", "device": torch.device("cpu")},
        "trainer_name": "nnUNetTrainer",
        "inference_allowed_mirroring_axes": (0, 2),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(content | changes, path)
    return path


def write_folder(folder, *, residual=False, old=False, classes=1, folds=(0,)):
    """Gives the reference network of each fold."""
    networks = [ReferenceNetwork(residual=residual, classes=classes, seed=seed) for seed in range(len(folds))]
    for fold, network in zip(folds, networks, strict=True):
        write_checkpoint(folder / f"fold_{fold}" / "checkpoint_final.pth", network.state_dict())
    plans = {
        "transpose_forward": [0, 1, 2],
        "image_reader_writer": "SimpleITKIO",
        "foreground_intensity_properties_per_channel": {"0": INTENSITIES},
        "configurations": {
            "base": configuration(residual=residual, old=old) | {"patch_size": [64, 64, 64]},
            "3d_fullres": {"inherits_from": "base", "patch_size": PATCH},
        },
    }
    labels = {"background": 0} | {f"vessel{value}": value for value in range(1, classes + 1)}
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps({"channel_names": {"0": "MRA"}, "labels": labels}))
    return networks


def bordered_scan(shape, seed=0):
    """Noise with a notch and an enclosed hole of zeros, in a border of zeros."""
    voxels = np.random.default_rng(seed).uniform(1, 100, shape).astype(np.float32)
    voxels[:2, :3] = voxels[3:5, 4:6, 2:4] = 0
    return np.pad(voxels, [(2, 1), (0, 3), (1, 2)])


def reference_crop(voxels):
    """The box around what is not zero, and the z-scores inside it."""
    mask = binary_fill_holes(voxels != 0)
    box = tuple(slice(along.min(), along.max() + 1) for along in np.nonzero(mask))
    return box, np.where(mask, (voxels - voxels[mask].mean()) / voxels[mask].std(), 0)[box]


def reference_resize(volume, shape, order, separate_axis=None):
    options = {"order": order, "mode": "edge", "anti_aliasing": False}
    if separate_axis is None:
        return resize(volume.astype(float), shape, **options)
    planes = np.moveaxis(volume.astype(float), separate_axis, 0)
    planes = np.stack([resize(plane, np.delete(shape, separate_axis), **options) for plane in planes])
    old, new = len(planes), shape[separate_axis]
    nearest = map_coordinates(
        np.arange(old), [old / new * (np.arange(new) + 0.5) - 0.5], order=0, mode="nearest"
    )
    return np.moveaxis(planes[nearest], 0, separate_axis)
