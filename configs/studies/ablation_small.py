# The ablation at a size for a CPU. All rows start from the same plain ResNet-50 weights.
_plain = {"model.backbone.arch": "ResNet", "model.backbone.plain_weights": False}
rows = [
    dict(name="Baseline", config="agf_small_sysu", options={**_plain, "translator": None}),
    dict(name="With SE", config="agf_small_sysu", options={"translator": None}),
    dict(name="With module A", config="agf_small_sysu", options=_plain),
    dict(name="With both", config="agf_small_sysu"),
]
seeds = [0, 1, 2]
options = {
    "model.backbone.last_stride": 2,
    "model.backbone_size": (128, 48),
    "batches.reid.size": (128, 48),
    "batches.reid.sampler.people": 6,
    "test.size": (128, 48),
    "train_cfg.epoch_length": 11,
}
