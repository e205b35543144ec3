"""mmpretrain's vision transformer as a backbone."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from agfreid.models.backbones.adapters import Renormalize, arrange_tokens
from agfreid.models.backbones.base import Backbone
from agfreid.models.backbones.library import (
    convert_drop_probabilities,
    import_mmpretrain_backbones,
    validate_layer_types,
)
from agfreid.models.compile_regions import CompileRegions
from agfreid.models.weights import StateDict, load_state_dict_strict, read_pretrained, rename_keys
from agfreid.registry import BACKBONES
from agfreid.utils.pixels import IMAGENET_MEAN, IMAGENET_STD

# Converts the state-dict keys of the hub's DINOv2 and ViT models.
RENAMES = [
    (r"^(classifier|pooler|head|data_preprocessor)\.|mask_token", None),
    (r"^(vit|backbone)\.", ""),
    (r"^embeddings\.", ""),
    (r"^position_embeddings", "pos_embed"),
    (r"^patch_embeddings\.", "patch_embed."),
    (r"^layernorm\.", "ln1."),
    (r"^encoder\.layer\.", "layers."),
    (r"\.(norm1|layernorm_before)\.", ".ln1."),
    (r"\.(norm2|layernorm_after)\.", ".ln2."),
    (r"\.attention\.attention\.", ".attn."),
    (r"\.attention\.output\.dense\.", ".attn.proj."),
    (r"\.(mlp\.fc1|intermediate\.dense)\.", ".ffn.layers.0.0."),
    (r"\.(mlp\.fc2|output\.dense)\.", ".ffn.layers.1."),
    (r"\.layer_scale1\.lambda1", ".attn.gamma1.weight"),
    (r"\.layer_scale2\.lambda1", ".ffn.gamma2.weight"),
]


@BACKBONES.register_module()
class VisionTransformer(Backbone):
    """Each position of the map holds the class token concatenated with its patch token.

    Args:
        pretrained: See `read_pretrained`. None starts from random weights.
        input_mean: The RGB mean, on a scale of [0, 1], that the weights were pretrained with.
        input_std: The matching standard deviation.
        options: Arguments of mmpretrain's class. `img_size` is that of pretraining: the position embedding is
            resized to the input.
    """

    training_only_arguments: tuple[str, ...] = ("pretrained", "frozen_stages", "drop_path_rate")

    def __init__(
        self,
        pretrained: str | None,
        input_mean: Sequence[float] = IMAGENET_MEAN,
        input_std: Sequence[float] = IMAGENET_STD,
        **options: Any,
    ) -> None:
        library = import_mmpretrain_backbones()
        validate_layer_types(options)
        transformer = library.VisionTransformer(out_type="raw", **options)
        is_imagenet = (tuple(input_mean), tuple(input_std)) == (IMAGENET_MEAN, IMAGENET_STD)
        stem = nn.Identity() if is_imagenet else Renormalize(input_mean, input_std)
        super().__init__(stem, [TokenMap(transformer)], [3, 2 * transformer.embed_dims])
        self.pretrained = pretrained

    def get_layer_depth(self, parameter_name: str) -> tuple[int, int]:
        transformer: Any = self.stages[0].transformer
        return transformer.get_layer_depth(parameter_name, prefix="stages.0.transformer.")

    def init_weights(self) -> None:
        transformer = self.stages[0].get_submodule("transformer")
        if self.pretrained is None:
            nn.init.trunc_normal_(transformer.get_parameter("pos_embed"), std=0.02)
            return
        weights = _concatenate_qkv(rename_keys(read_pretrained(self.pretrained), RENAMES))
        hint = "Set the backbone's `arch`, `patch_size`, `img_size` and `layer_scale_init_value` to match them."
        load_state_dict_strict(transformer, weights, self.pretrained, hint)


class TokenMap(nn.Module):
    def __init__(self, transformer: Any) -> None:
        super().__init__()
        self.transformer = transformer
        convert_drop_probabilities(transformer)

    def get_compile_regions(self) -> CompileRegions:
        return self.transformer.layers

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.transformer(images)[-1]
        row_count = -(-images.shape[2] // self.transformer.patch_embed.projection.stride[0])
        return arrange_tokens(tokens[:, 1:], row_count, class_token=tokens[:, :1])


def _concatenate_qkv(weights: StateDict) -> StateDict:
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    return weights
