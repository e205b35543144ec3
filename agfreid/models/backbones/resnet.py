"""mmpretrain's ResNet family, with the changes that re-identification makes to it."""

from typing import Any

import torch
from mmcv.cnn import fuse_conv_bn
from torch import Tensor, nn
from torch.nn import functional as F

from agfreid.config.building import make_unknown_name_error
from agfreid.models.backbones.library import import_mmpretrain_backbones, validate_layer_types
from agfreid.models.backbones.stages import BackbonePart, Stage, StagedBackbone, reject_mmpretrain_training_options
from agfreid.models.compile_regions import CompileRegions
from agfreid.models.layers import GlobalPool
from agfreid.models.normalization import InstanceNorm
from agfreid.models.weights import StateDict, load_state_dict_strict, read_pretrained, rename_keys
from agfreid.registry import BACKBONES
from agfreid.utils.errors import UserError

# Converts the state-dict keys of torchvision, timm, mmpretrain and IBN-Net.
RENAMES = [
    (r"^(fc|head)\.", None),
    (r"^backbone\.", ""),
    (r"^stem\.", "stem.conv1."),
    (r"^(conv1|bn1)\.", r"stem.\1."),
    *((rf"^layer{stage + 1}\.", f"stages.{stage}.") for stage in range(4)),
    (r"\.se\.fc(\d)\.", r".se_layer.conv\1.conv."),
    (r"\.IN\.", ".instance."),
    (r"\.BN\.", ".batch."),
]


class InstanceBatchNorm(nn.Module):
    """IBN-a: instance norm on half of the channels, batch norm on the rest."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.instance = InstanceNorm(channels // 2, affine=True)
        self.batch = nn.BatchNorm2d(channels - channels // 2)

    def forward(self, x: Tensor) -> Tensor:
        first, second = x.split([self.instance.num_features, self.batch.num_features], dim=1)
        return torch.cat([self.instance(first), self.batch(second)], dim=1)


class Stem(BackbonePart):
    def __init__(self, network: Any, relu: bool) -> None:
        super().__init__()
        self.conv1 = network.stem if network.deep_stem else network.conv1
        self.bn1 = nn.Identity() if network.deep_stem else network.norm1
        self.pool = network.maxpool
        self.relu = nn.ReLU(inplace=True) if relu else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.run_layers(self.convolve_and_pool, self, images)

    def get_compile_regions(self) -> CompileRegions:
        return [self.convolve_and_pool]

    def convolve_and_pool(self, images: Tensor) -> Tensor:
        conv = self.conv1
        images = images.to(memory_format=torch.channels_last)  # `contiguous` keeps a one-channel tensor's strides
        if images.shape[1] == 1 and isinstance(conv, nn.Conv2d):
            x = F.conv2d(images, conv.weight.sum(1, keepdim=True), conv.bias, conv.stride, conv.padding)
        else:
            x = conv(images.expand(-1, 3, -1, -1))
        # ReLU commutes with max pooling, and after it processes a quarter of the elements.
        return self.relu(self.pool(self.bn1(x)))


@BACKBONES.register_module()
class ResNet(StagedBackbone):
    """A network of mmpretrain's ResNet family.

    Args:
        arch: mmpretrain's class: ResNet, ResNeXt, SEResNet, SEResNeXt, ResNetV1d, ResNeSt, Res2Net, ...
        pretrained: see `read_pretrained`. None starts from random weights.
        plain_weights: start an SE network from a plain network's weights, computing the same function.
        recompute: how many of the first stages use activation checkpointing. None means as few as let the batch
            fit on a GPU, and on a CPU 3 unless the first step shows that memory is ample.
        frozen_stages: freeze the stem and this many stages, with their BN statistics. -1 freezes nothing.
        options: further arguments of mmpretrain's class, such as `depth`.
    """

    training_only_arguments = (
        "pretrained",
        "plain_weights",
        "zero_init_residual",
        "recompute",
        "frozen_stages",
        "drop_path_rate",
    )

    def __init__(
        self,
        pretrained: str | None,
        arch: str = "ResNet",
        num_stages: int = 4,
        last_stride: int = 1,
        stem_relu: bool = True,
        ibn: bool = False,
        plain_weights: bool = False,
        recompute: int | None = None,
        frozen_stages: int = -1,
        **options: Any,
    ) -> None:
        library = import_mmpretrain_backbones()
        family = {n: c for n, c in vars(library).items() if isinstance(c, type) and issubclass(c, library.ResNet)}
        if arch not in family:
            raise make_unknown_name_error("'model.backbone.arch'", arch, family)
        reject_mmpretrain_training_options(options)
        validate_layer_types(options)
        strides = (1, 2, 2, last_stride)[:num_stages]
        defaults = dict(depth=50, strides=strides, dilations=(1,) * num_stages, out_indices=(num_stages - 1,))
        network = family[arch](num_stages=num_stages, **defaults | options)
        stages: list[Any] = [Stage(*getattr(network, name)) for name in network.res_layers]
        channels = [network.stem_channels, *(stage[-1].out_channels for stage in stages)]
        super().__init__(Stem(network, stem_relu), stages, channels)

        for stage_index, stage in enumerate(stages):
            for block in stage:
                if ibn and stage_index < 3:
                    block.bn1 = InstanceBatchNorm(block.conv1.out_channels)
                if hasattr(block, "se_layer"):
                    block.se_layer.global_avgpool = GlobalPool()
        self.configure_training(frozen_stages, recompute)
        self.pretrained = pretrained
        self.plain_weights = plain_weights
        self.zero_init = network.zero_init_residual
        self.can_fold_batch_norm = arch in ("ResNet", "ResNeXt", "SEResNet", "SEResNeXt")

    def run_gray_stem(self, images: Tensor) -> Tensor:
        return self.stem(images)

    def init_weights(self) -> None:
        if self.pretrained is None:
            for conv in self.modules():
                if isinstance(conv, nn.Conv2d):
                    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
            if self.zero_init:
                for block in (block for stage in self.stages for block in stage.children()):
                    last_norm: Any = getattr(block, "norm3", None) or block.norm2
                    nn.init.zeros_(last_norm.weight)  # each block starts as the identity
            return
        unused_stages = [(rf"^stages\.{stage}\.", None) for stage in range(len(self.stages), 4)]
        weights = rename_keys(read_pretrained(self.pretrained), RENAMES + unused_stages)
        if self.plain_weights:
            weights = self._add_identity_se_weights(weights)
        hint = "Give `pretrained` weights of this architecture, or set `plain_weights=True` for an SE network."
        load_state_dict_strict(self, weights, self.pretrained, hint)

    def _add_identity_se_weights(self, weights: StateDict) -> StateDict:
        """An SE layer with a zero last convolution scales by 0.5, which doubling the block's last BN cancels."""
        se_weights = {name: value for name, value in self.state_dict().items() if ".se_layer." in name}
        if not se_weights or se_weights.keys() & weights.keys():
            raise UserError("`plain_weights` needs an SE `arch` and weights without SE layers. Set it to False.")
        se_weights |= {
            name: torch.zeros_like(value) for name, value in se_weights.items() if ".se_layer.conv2." in name
        }
        doubled = {name: 2 * value for name, value in weights.items() if name.endswith((".bn3.weight", ".bn3.bias"))}
        return weights | se_weights | doubled

    def fold_batch_norm(self) -> None:
        # mmcv pairs each BN with the convolution declared before it, which is right for these families only.
        if self.can_fold_batch_norm:
            fuse_conv_bn(self)
