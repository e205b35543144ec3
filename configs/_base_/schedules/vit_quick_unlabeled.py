train_cfg = dict(epoch_length=dict(minimum=100, draws_per_image=0.5), phases=dict(cross=2))
optim_wrapper = dict(
    trunk=dict(optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05), clip_grad=dict(max_norm=1.0)),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=30, by_epoch=False),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
