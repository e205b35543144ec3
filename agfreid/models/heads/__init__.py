"""A head turns feature maps into (features, logits) for training, and into one vector for testing."""

from agfreid.models.heads.base import Head, compute_test_features, run_head
from agfreid.models.heads.bn_neck import BNNeckHead
from agfreid.models.heads.bottleneck import BottleneckHead
from agfreid.models.heads.domain_shifting import DomainShiftingHead
from agfreid.models.heads.embedding import EmbeddingHead, WhiteningHead
from agfreid.models.heads.prototype_parts import PrototypePartHead

__all__ = [
    "BNNeckHead",
    "BottleneckHead",
    "DomainShiftingHead",
    "EmbeddingHead",
    "Head",
    "PrototypePartHead",
    "WhiteningHead",
    "compute_test_features",
    "run_head",
]
