train_cfg = dict(epoch_length=100, phases=dict(feature_warmup=50, pixel_warmup=100, joint=101))
optim_wrapper = dict(
    backbone=dict(optimizer=dict(type="SGD", lr=0.02, momentum=0.9, nesterov=True, weight_decay=5e-4)),
    head=dict(optimizer=dict(type="SGD", lr=0.2, momentum=0.9, nesterov=True, weight_decay=5e-4)),
    generator=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.5, 0.999))),
    discriminator=dict(optimizer=dict(type="Adam", lr=2e-4, betas=(0.5, 0.999))),
)
param_scheduler = [dict(type="MultiStepLR", milestones=[200], gamma=0.1)]
