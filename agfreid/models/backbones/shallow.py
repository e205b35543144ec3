"""The first layers of a pretrained vision transformer as a backbone."""

from typing import Any

from torch import Tensor, nn

from agfreid.config.building import validate_integer
from agfreid.models.backbones.vit import TokenMap, VisionTransformer
from agfreid.registry import BACKBONES


@BACKBONES.register_module()
class ShallowTransformer(VisionTransformer):
    """Its map holds the patch tokens after `depth` layers, normalized without a learned scale.

    The middle layers describe appearance. The last ones describe the category and the pose, which a run without
    identity labels would mistake for identities.

    Args:
        pretrained: See `read_pretrained`. None starts from random weights.
        depth: The number of layers that are kept.
        options: Arguments of `VisionTransformer`.
    """

    def __init__(self, pretrained: str | None, depth: int, **options: Any) -> None:
        super().__init__(pretrained, **options)
        transformer: Any = self.stages[0].transformer
        validate_integer("model.backbone.depth", depth)
        if depth > len(transformer.layers) or transformer.frozen_stages >= depth:
            raise ValueError(
                f"`depth` must exceed frozen_stages={transformer.frozen_stages} and be at most the architecture's "
                f"{len(transformer.layers)} layers; got {depth}"
            )
        self.options = options
        del transformer.layers[depth:]
        transformer.num_layers = depth
        transformer.out_indices = [depth - 1]
        transformer.ln1 = nn.LayerNorm(transformer.embed_dims, eps=1e-6, elementwise_affine=False)
        self.stages[0] = PatchTokenMap(transformer)
        self.channels[-1] = transformer.embed_dims

    def init_weights(self) -> None:
        complete = VisionTransformer(self.pretrained, **self.options)
        complete.init_weights()
        weights = complete.to(next(self.parameters()).device).state_dict()
        self.load_state_dict({name: weights[name] for name in self.state_dict()})


class PatchTokenMap(TokenMap):
    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images)[:, self.transformer.embed_dims :]
