train_cfg = dict(epoch_length=None, phases=dict(identity=81))
optim_wrapper = dict(
    trunk=dict(optimizer=dict(type="SGD", lr=0.01, momentum=0.9, nesterov=True, weight_decay=5e-4)),
    head=dict(optimizer=dict(type="SGD", lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4)),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=10),
    dict(type="MultiStepLR", milestones=[20, 50], gamma=0.1),
]
