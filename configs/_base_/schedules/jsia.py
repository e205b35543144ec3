train_cfg = dict(epoch_length=200, phases=dict(warmup=600, joint=50))
optim_wrapper = dict(
    backbone=dict(optimizer=dict(type="Adam", lr=4.5e-4, weight_decay=5e-4)),
    head=dict(optimizer=dict(type="Adam", lr=4.5e-4, weight_decay=5e-4)),
    generator=dict(optimizer=dict(type="Adam", lr=1e-4, betas=(0.5, 0.999), weight_decay=1e-4)),
    discriminator=dict(optimizer=dict(type="Adam", lr=1e-4, betas=(0.5, 0.999), weight_decay=1e-4)),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[630], gamma=0.1)]
