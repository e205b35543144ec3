_base_ = ["../_base_/datasets/sysu.py", "../_base_/models/vit.py", "../_base_/schedules/vit.py"]
model = dict(backbone=dict(frozen_stages=3), head=dict(parts=3), grey=True)
batches = dict(
    reid=dict(
        sampler=dict(people=8, images=1),
        size=(168, 56),
        augment=[dict(type="RandomCrop", padding=4), dict(type="RandomFlip")],
        visible_views=[[dict(type="RandomChannels", single=0.5)]],
    )
)
test = dict(size=(168, 56))
train_cfg = dict(epoch_length=12)
optim_wrapper = dict(trunk=dict(optimizer=dict(lr=1e-4)), head=dict(optimizer=dict(lr=1e-3)))
