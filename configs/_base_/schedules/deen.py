_base_ = "agw.py"
train_cfg = dict(phases=dict(identity=151))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=10),
    dict(type="MultiStepLR", milestones=[20, 80], gamma=0.1),
]
