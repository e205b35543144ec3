# JSIA as the AGF paper describes it, with SE-ResNet-50 and module A.
_base_ = "jsia.py"
model = dict(
    backbone=dict(arch="SEResNet", stem_relu=True, pretrained="hf://timm/seresnet50.ra2_in1k"),
    generator=dict(style_downsamplings=2, blocks=4, upsamplings=2),
)
translator = dict(source="aligngan_r50_sysu")  # it trains on this config's data set, whichever that is
