from agfreid.models.backbones.base import Backbone
from agfreid.models.backbones.class_token import ClassTokenTransformer
from agfreid.models.backbones.mmpretrain_backbone import MMPretrainBackbone
from agfreid.models.backbones.resnet import ResNet
from agfreid.models.backbones.shallow import ShallowTransformer
from agfreid.models.backbones.timm_backbone import TIMMBackbone
from agfreid.models.backbones.vit import VisionTransformer

__all__ = [
    "Backbone",
    "ClassTokenTransformer",
    "MMPretrainBackbone",
    "ResNet",
    "ShallowTransformer",
    "TIMMBackbone",
    "VisionTransformer",
]
