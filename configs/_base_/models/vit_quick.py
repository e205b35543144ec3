# The run is too short to become invariant to color, so every input is grayscale.
_base_ = "vit.py"
model = dict(backbone=dict(arch="dinov2-small", frozen_stages=3, pretrained="hf://facebook/dinov2-small"), grey=True)
batches = dict(
    reid=dict(
        sampler=dict(images=1),
        size=(168, 56),
        augment=[dict(type="RandomCrop", padding=4), dict(type="RandomFlip"), dict(type="RandomErasing")],
        visible_views=[[dict(type="RandomChannels", single=0.5)]],
    )
)
test = dict(size=(168, 56))
