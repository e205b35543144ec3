# JSIA as released.
model = dict(
    type="JSIA",
    backbone=dict(type="ResNet", arch="ResNet", depth=50, stem_relu=False, pretrained="hf://timm/resnet50.tv_in1k"),
    backbone_size=(256, 128),
    head=dict(type="BNNeckHead"),
    generator=dict(type="StyleGenerator", style_downsamplings=4, blocks=2, upsamplings=1),
    discriminator=dict(type="MultiScaleDiscriminator"),
    losses=dict(
        identity=dict(type="CrossEntropy", smoothing=0.1),
        triplet=dict(type="BatchHardTriplet", margin=0.3, cross_modality=True),
    ),
    gan_losses=dict(
        reconstruction=dict(type="L1", weight=10),
        cycle=dict(type="L1", weight=10),
        adversarial=dict(type="LeastSquares", weight=1),
        latent=dict(type="L1", weight=1),
        align=dict(type="SymmetricKL", weight=0.01),
    ),
)
batches = dict(
    gan=dict(
        sampler=dict(type="CrossModalitySampler", people=3, images=3),
        size=(128, 64),
        interpolation="bicubic",
        augment=[dict(type="RandomFlip")],
    ),
    reid=dict(
        sampler=dict(type="CrossModalitySampler", people=16, images=4),
        size=(256, 128),
        interpolation="bicubic",
        augment=[dict(type="RandomFlip")],
    ),
)
test = dict(size=(256, 128))
