train_cfg = dict(epoch_length=None, phases=dict(identity=24))
optim_wrapper = dict(
    trunk=dict(optimizer=dict(type="AdamW", lr=5e-5, weight_decay=0.05), clip_grad=dict(max_norm=1.0)),
    head=dict(optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05)),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, convert_to_iter_based=True),
]
