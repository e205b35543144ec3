_base_ = "vit_quick_unlabeled.py"
model = dict(backbone=dict(arch="base", pretrained="hf://facebook/dinov2-base"))
batches = dict(
    reid=dict(
        sampler=dict(people=16, images=4),
        size=(252, 126),
        augment=[dict(type="RandomCrop", padding=10), dict(type="RandomFlip"), dict(type="RandomErasing")],
    )
)
test = dict(size=(252, 126))
train_cfg = dict(epoch_length=dict(minimum=50, draws_per_image=1), phases=dict(cross=12))
optim_wrapper = dict(trunk=dict(optimizer=dict(lr=5e-5)))
