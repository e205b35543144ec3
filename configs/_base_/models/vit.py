model = dict(
    type="Baseline",
    backbone=dict(
        type="VisionTransformer",
        arch="base",
        img_size=518,
        patch_size=14,
        layer_scale_init_value=1.0,
        pretrained="hf://facebook/dinov2-base",
    ),
    head=dict(type="BNNeckHead", parts=3),
    losses=dict(identity=dict(type="CrossEntropy", smoothing=0.1), triplet=dict(type="WeightedTriplet")),
    mirror=True,
)
batches = dict(
    reid=dict(
        sampler=dict(type="CrossModalitySampler", people=8, images=4),
        size=(252, 126),
        interpolation="bicubic",
        augment=[dict(type="RandomCrop", padding=10), dict(type="RandomFlip"), dict(type="RandomErasing")],
        visible_views=[[dict(type="RandomChannels", single=0.5, grey=0.25)]],
    ),
)
test = dict(size=(252, 126))
