model = dict(
    type="DEEN",
    backbone=dict(type="ResNet", arch="ResNet", depth=50, pretrained="hf://timm/resnet50.tv_in1k"),
    head=dict(type="BNNeckHead", scale_std=0.01),
    losses=dict(
        identity=dict(type="CrossEntropy"),
        triplet=dict(type="BatchHardTriplet", margin=0.3),
        cpm=dict(type="CentreGuidedPairs", margin=0.2, weight=0.8),
        orthogonality=dict(type="Orthogonality", weight=0.01),
    ),
)
batches = dict(
    reid=dict(
        sampler=dict(type="CrossModalitySampler", people=6, images=4, replace=True),
        size=(384, 144),
        interpolation="lanczos",
        augment=[
            dict(type="RandomCrop", padding=10),
            dict(type="RandomFlip"),
            dict(type="RandomChannels", grey=0.5),
            dict(type="RandomErasing", area=(0.02, 0.4), fill=(0.485, 0.456, 0.406)),
        ],
    ),
)
test = dict(size=(384, 144), interpolation="lanczos")
