# Module A for two CPU cores: narrow networks, small images, and a feature module trained from scratch.
_base_ = "aligngan_r50_sysu.py"
model = dict(
    backbone=dict(depth=18, stem_channels=16, base_channels=16, recompute=0, pretrained=None),
    backbone_size=(64, 32),
    head=dict(dropout=0.0),
    generator=dict(width=8, blocks=2),
    discriminator=dict(width=16, layers=4),
    joint_discriminator=dict(width=16, layers=4),
)
batches = dict(
    gan=dict(sampler=dict(people=2, images=2), size=(128, 64)),
    reid=dict(sampler=dict(people=8, images=2), size=(128, 64)),
)
test = dict(size=(128, 64))
train_cfg = dict(epoch_length=20, phases=dict(feature_warmup=15, pixel_warmup=20, joint=5))
optim_wrapper = dict(generator=dict(optimizer=dict(lr=2e-3)), head=dict(optimizer=dict(lr=0.01)))
param_scheduler = [dict(type="MultiStepLR", milestones=[39], gamma=0.1)]
