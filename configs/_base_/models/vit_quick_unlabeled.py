model = dict(
    type="WhitenedContrast",
    backbone=dict(
        type="ShallowTransformer",
        arch="dinov2-small",
        depth=6,
        frozen_stages=3,
        img_size=518,
        patch_size=14,
        layer_scale_init_value=1.0,
        pretrained="hf://facebook/dinov2-small",
    ),
    head=dict(type="WhiteningHead", parts=6, width=512, shrinkage=0.3),
    clusterer=dict(type="ReciprocalMerging", margin=1.75),
    matcher=dict(type="MutualMatcher", margin=2.5),
    memory=dict(type="SequentialMemory", momentum=0.9, temperature=0.05),
    cross_weight=1.0,
    grey=True,
    mirror=True,
)
batches = dict(
    reid=dict(
        sampler=dict(type="ClusterSampler", people=8, images=1),
        size=(168, 56),
        interpolation="bicubic",
        augment=[dict(type="RandomCrop", padding=4), dict(type="RandomFlip"), dict(type="RandomErasing")],
        visible_views=[[dict(type="RandomChannels", single=0.5)]],
    ),
)
test = dict(size=(168, 56))
