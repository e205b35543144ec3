_base_ = "adca.py"
_erasing = dict(type="RandomErasing", area=(0.02, 0.4), fill=(0.4914, 0.4822, 0.4465))
_jitter = [
    dict(type="RandomBrightnessContrast", brightness=0.5, contrast=0.5),
    dict(type="RandomSaturation", saturation=0.5),
    dict(type="RandomHue", max_shift=0.5),
]
_visible_views = [[_erasing], [*_jitter, _erasing, dict(type="RandomChannels", single=1, normalised=True)]]
_infrared_views = [[*_jitter, _erasing, dict(type="RandomChannels", single=3 / 4, grey=1 / 8, normalised=True)]]
model = dict(
    type="PGM",
    non_local=(0, 2, 3, 0),
    matcher=dict(_delete_=True, type="ProgressiveMatcher"),
    memory=dict(momentum=0.2),
    cross_memory=dict(type="HardMemory", momentum=0.2, temperature=0.05),
    cross_weight=0.25,
)
batches = dict(
    reid=dict(visible_views=_visible_views, infrared_views=_infrared_views),
    cross=dict(visible_views=_visible_views),
)
