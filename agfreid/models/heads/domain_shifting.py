"""DNS's head."""

from torch import Tensor, nn

from agfreid.config.building import validate_integer
from agfreid.models.heads.bn_neck import BNNeckHead
from agfreid.models.layers import spatial_mean
from agfreid.registry import HEADS


@HEADS.register_module()
class DomainShiftingHead(BNNeckHead):
    """`BNNeckHead` with a trained BN shift, and two extra outputs for the losses.

    "neck" is the BN's output. "shifted" is an MLP's projection of the average-pooled map, as wide as the features.

    Args:
        expansion: The ratio of the MLP's hidden width to `channels`. 0 omits the MLP and the "shifted" output.
        dropout: The MLP's dropout probability.
    """

    training_only_arguments = ("dropout",)

    def __init__(
        self,
        channels: int,
        num_classes: int,
        power: float = 3,
        parts: int = 1,
        scale_std: float = 0.01,
        expansion: int = 4,
        dropout: float = 0.01,
    ) -> None:
        super().__init__(channels, num_classes, power, parts, scale_std)
        validate_integer("model.head.expansion", expansion, minimum=0)
        self.neck.bias.requires_grad_(True)
        self.shifting = None
        if expansion:
            self.shifting = nn.Sequential(
                nn.LayerNorm(channels),
                nn.Linear(channels, expansion * channels),
                nn.GELU(),
                nn.Dropout(dropout),
                nn.Linear(expansion * channels, self.feature_width),
                nn.Dropout(dropout),
            )

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        features = self.pool(maps)
        outputs = {"neck": self.neck(features)}
        if self.shifting is not None:
            averages = spatial_mean(maps)
            outputs["shifted"] = self.shifting(averages + averages.softmax(1))
        return features, self.classifier(outputs["neck"]), outputs
