_erasing = dict(type="RandomErasing", area=(0.02, 0.4), fill=(0.4914, 0.4822, 0.4465))
_batch = dict(
    sampler=dict(type="ClusterSampler", people=8, images=16, infrared_multiple=2),
    size=(288, 144),
    interpolation="bicubic",
    augment=[dict(type="RandomCrop", padding=10), dict(type="RandomFlip")],
    visible_views=[[_erasing], [_erasing, dict(type="RandomChannels", single=1, normalised=True)]],
    infrared_views=[[_erasing, dict(type="RandomChannels", single=3 / 4, grey=1 / 8, normalised=True)]],
)
model = dict(
    type="ADCA",
    backbone=dict(type="ResNet", arch="ResNet", depth=50, pretrained="hf://timm/resnet50.tv_in1k"),
    two_stems=True,
    head=dict(type="EmbeddingHead", power=3, scale_std=0.01),
    clusterer=dict(type="JaccardDBSCAN", eps=0.6, min_samples=4, k1=30, k2=6),
    matcher=dict(type="PairCountMatcher", threshold=0.5),
    memory=dict(type="SequentialMemory", momentum=0.1, temperature=0.05),
    mirror=True,
)
batches = dict(reid=_batch, cross=_batch)
test = dict(size=(288, 144), interpolation="bilinear")
