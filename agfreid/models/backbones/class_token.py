"""PMT's backbone: a vision transformer with overlapping patches, whose output is its class token."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agfreid.config.building import validate_integer
from agfreid.models.backbones.stages import BackbonePart
from agfreid.models.backbones.vit import VisionTransformer
from agfreid.models.compile_regions import CompileRegions
from agfreid.registry import BACKBONES
from agfreid.utils.pixels import validate_size


@BACKBONES.register_module()
class ClassTokenTransformer(VisionTransformer):
    """Its map has one position, which holds the class token.

    Args:
        pretrained: See `read_pretrained`. None starts from random weights.
        input_size: The (height, width) that the position embedding is resized to once, before training.
        patch_stride: The distance between patches, in pixels. The image is not padded.
        recompute: As for `ResNet`, with all layers but the last as one stage.
        options: Arguments of `VisionTransformer`.
    """

    training_only_arguments: tuple[str, ...] = ("recompute",)

    def __init__(
        self,
        pretrained: str | None,
        input_size: Sequence[int],
        patch_stride: int,
        recompute: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(pretrained, **options)
        transformer: Any = self.stages[0].transformer
        projection = transformer.patch_embed.projection
        validate_integer("model.backbone.patch_stride", patch_stride)
        sides = zip(validate_size(input_size), projection.kernel_size, strict=True)
        row_count, column_count = ((side - kernel) // patch_stride + 1 for side, kernel in sides)
        if min(row_count, column_count) < 1:
            raise ValueError(f"`input_size` must be at least the patch size {projection.kernel_size}; got {input_size}")
        projection.stride = (patch_stride, patch_stride)
        self.pretrained_grid = tuple(transformer.patch_resolution)
        transformer.patch_resolution = (row_count, column_count)
        transformer.pos_embed.data = torch.zeros(1, 1 + row_count * column_count, transformer.embed_dims)
        self.stages[0] = ClassTokenMap(transformer, recompute)
        self.channels[-1] = transformer.embed_dims

    def increase_recomputation(self) -> bool:
        stage: Any = self.stages[0]
        if stage.recompute_on != ("cpu",):
            return False
        stage.recompute_on = ("cpu", "cuda")
        return True

    def init_weights(self) -> None:
        transformer: Any = self.stages[0].transformer
        embedding = transformer.pos_embed  # the optimizer already holds this parameter
        row_count, column_count = self.pretrained_grid
        transformer.pos_embed = nn.Parameter(embedding.new_zeros(1, 1 + row_count * column_count, embedding.shape[2]))
        super().init_weights()
        grids = self.pretrained_grid, transformer.patch_resolution
        with torch.no_grad():
            embedding.copy_(transformer.resize_pos_embed(transformer.pos_embed, *grids, mode="bilinear"))
        transformer.pos_embed = embedding


class ClassTokenMap(BackbonePart):
    def __init__(self, transformer: Any, recompute: int | None) -> None:
        super().__init__()
        self.transformer = transformer
        if recompute != 0:
            self.recompute_on = ("cpu",) if recompute is None else ("cpu", "cuda")

    def get_compile_regions(self) -> CompileRegions:
        return [*list(self.transformer.layers)[:-1], self.run_last_layer]

    def forward(self, images: Tensor) -> Tensor:
        transformer = self.transformer
        patches = transformer.patch_embed.projection(images.expand(-1, 3, -1, -1))
        tokens = torch.cat([transformer.cls_token.expand(patches.shape[0], -1, -1), patches.flatten(2).mT], dim=1)
        grids = transformer.patch_resolution, patches.shape[2:]
        tokens = tokens + transformer.resize_pos_embed(transformer.pos_embed, *grids, mode="bilinear")
        tokens = transformer.pre_norm(transformer.drop_after_pos(tokens))
        for layer in list(transformer.layers)[:-1]:
            tokens = self.run_layers(layer, layer, tokens)
        class_token = self.run_last_layer(tokens)
        return (transformer.ln1(class_token) if transformer.final_norm else class_token).mT[..., None]

    def run_last_layer(self, tokens: Tensor) -> Tensor:
        """Map (n, tokens, width) to the (n, 1, width) class token. Skipping the patches saves 3/4 of the layer."""
        layer = self.transformer.layers[-1]
        attention = layer.attn
        projected = attention.qkv(layer.ln1(tokens)).unflatten(2, (3, attention.num_heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4).unbind()
        dropout = attention.attn_drop if self.training else 0.0
        attended = F.scaled_dot_product_attention(query[:, :, :1], key, value, dropout_p=dropout)
        update = attention.proj(attended.transpose(1, 2).flatten(2))
        class_token = tokens[:, :1] + attention.out_drop(attention.gamma1(attention.proj_drop(update)))
        return layer.ffn(layer.ln2(class_token), identity=class_token)
