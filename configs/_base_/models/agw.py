model = dict(
    type="Baseline",
    backbone=dict(type="ResNet", arch="ResNet", depth=50, pretrained="hf://timm/resnet50.tv_in1k"),
    two_stems=True,
    non_local=(0, 2, 3, 0),
    head=dict(type="BNNeckHead", power=3, scale_std=0.01),
    losses=dict(identity=dict(type="CrossEntropy"), triplet=dict(type="WeightedTriplet")),
)
batches = dict(
    reid=dict(
        sampler=dict(type="CrossModalitySampler", people=8, images=4, replace=True),
        size=(288, 144),
        interpolation="lanczos",
        augment=[dict(type="RandomCrop", padding=10), dict(type="RandomFlip")],
    ),
)
test = dict(size=(288, 144), interpolation="lanczos")
