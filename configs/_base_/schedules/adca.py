train_cfg = dict(epoch_length=200, phases=dict(intra=50, cross=50))
optim_wrapper = dict(
    trunk=dict(optimizer=dict(type="Adam", lr=3.5e-4, weight_decay=5e-4)),
    head=dict(optimizer=dict(type="Adam", lr=3.5e-4, weight_decay=5e-4)),
)
param_scheduler = [
    dict(type="MultiStepLR", milestones=[20, 40, 70, 90], gamma=0.1),
    dict(type="MultiStepLR", milestones=[50], gamma=100),  # the second phase starts at the initial rate
]
