"""The head of JSIA, AGW, CAJ and DEEN."""

import torch
from torch import Tensor, nn

from agfreid.models.layers import spatial_mean
from agfreid.registry import HEADS


@HEADS.register_module()
class BNNeckHead(nn.Module):
    """Pooling, a BN whose shift stays zero, and a bias-free classifier.

    Args:
        power: the exponent of generalized-mean pooling; 1 is the average.
        parts: horizontal stripes, pooled separately and concatenated.
        scale_std: the standard deviation of the BN's initial scales around 1.
        output_neck: also return the BN's output, as the extra output "neck".
    """

    training_only_arguments: tuple[str, ...] = ("scale_std", "output_neck")

    def __init__(
        self,
        channels: int,
        num_classes: int,
        power: float = 1,
        parts: int = 1,
        scale_std: float = 0.0,
        output_neck: bool = False,
    ) -> None:
        super().__init__()
        if not power > 0:
            raise ValueError(f"`power` must be positive; got {power!r}")
        self.power = power
        self.parts = parts
        self.output_neck = output_neck
        self.feature_width = channels * parts
        self.neck = nn.BatchNorm1d(channels * parts)
        self.neck.bias.requires_grad_(False)
        self.classifier = nn.Linear(channels * parts, num_classes, bias=False)
        nn.init.normal_(self.neck.weight, 1, scale_std)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def pool(self, maps: Tensor) -> Tensor:
        stripes = maps.tensor_split(self.parts, dim=2) if self.parts > 1 else [maps]
        return torch.cat([self._pool_stripe(stripe) for stripe in stripes], dim=1)

    def _pool_stripe(self, maps: Tensor) -> Tensor:
        if self.power == 1:
            return spatial_mean(maps)
        if self.power % 2:  # only an even power is safe for negative activations
            maps = maps.relu()
        mean = spatial_mean(maps.pow(self.power))
        # The ONNX optimizer would remove so small an addend as an addition of zero.
        return (mean.clamp(min=1e-12) if torch.compiler.is_exporting() else mean + 1e-12).pow(1 / self.power)

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor] | tuple[Tensor, Tensor, dict[str, Tensor]]:
        features = self.pool(maps)
        normalized = self.neck(features)
        outputs = features, self.classifier(normalized)
        return (*outputs, {"neck": normalized}) if self.output_neck else outputs

    def describe(self, maps: Tensor) -> Tensor:
        return self.neck(self.pool(maps))
