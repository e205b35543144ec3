"""Options that shrink any shipped config to a network that trains in about a second, from random weights."""

from agfreid.config.loading import load_config

SIZE = (64, 32)
TRANSFORMER_ARCH = {"embed_dims": 32, "num_layers": 4, "num_heads": 2, "feedforward_channels": 32}
CONFIGS = {
    "agf": "agf_se50_sysu",
    "jsia": "jsia_r50_sysu",
    "aligngan": "aligngan_r50_sysu",
    "agw": "agw_r50_sysu",
    "caj": "caj_r50_sysu",
    "deen": "deen_r50_sysu",
    "dns": "dns_r50_sysu",
    "saai": "saai_r50_sysu",
    "pmt": "pmt_vit_sysu",
    "vit": "vit_quick_sysu",
    "adca": "adca_r50_sysu",
    "pgm": "pgm_r50_sysu",
    "unlabeled": "vit_quick_unlabeled_sysu",
}


def make_tiny_options(config, epoch_length=2):
    cfg = load_config(config)
    options = shrink_config(cfg, epoch_length) | {
        "precision": "float32",
        "visualizer.vis_backends": [{"type": "LocalVisBackend"}],
    }
    if cfg["translator"]:
        options |= {f"translator.{key}": value for key, value in shrink_config(cfg["translator"], epoch_length).items()}
    return options


def to_cli_arguments(options):
    return ["--cfg-options", *(f"{key}={value!r}".replace(" ", "") for key, value in options.items())]


def shrink_config(cfg, epoch_length):
    options = {"test.size": SIZE, "train_cfg.epoch_length": epoch_length}
    options |= {f"train_cfg.phases.{phase}": 1 for phase in cfg["train_cfg"]["phases"]}
    options["param_scheduler"] = [{"type": "MultiStepLR", "milestones": [1], "gamma": 0.5}]
    options |= {f"optim_wrapper.{part}.optimizer.lr": 1e-3 for part in cfg["optim_wrapper"]}
    batch = {"size": SIZE, "sampler.people": 2, "sampler.images": 2}
    options |= {f"batches.{name}.{key}": value for name in cfg["batches"] for key, value in batch.items()}
    return options | {f"model.{key}": value for key, value in _shrink_model(cfg["model"]).items()}


def _shrink_model(model):
    backbone = {}
    if model["backbone"]["type"] in ("VisionTransformer", "ClassTokenTransformer"):
        backbone = {"pretrained": None, "arch": TRANSFORMER_ARCH, "img_size": 56}
        backbone |= {"input_size": SIZE} if "input_size" in model["backbone"] else {}
    if model["backbone"]["type"] == "ResNet":
        backbone = {"pretrained": None, "stem_channels": 8, "base_channels": 8, "recompute": 0}
        backbone |= {"groups": 2} if model["backbone"]["arch"] == "ResNeXt" else {}
    if model["backbone"]["type"] == "ShallowTransformer":
        backbone = {"pretrained": None, "arch": TRANSFORMER_ARCH, "img_size": 56, "depth": 2, "frozen_stages": 1}
    options = {f"backbone.{key}": value for key, value in backbone.items()}
    if model["type"] in ("JSIA", "AlignGAN"):
        options |= {"backbone_size": SIZE, "discriminator.width": 4, "discriminator.layers": 3, "generator.blocks": 1}
        options |= {"backbone.num_stages": 2} if model["backbone"]["type"] == "ResNet" else {}
    if model["type"] in ("ADCA", "PGM"):
        options |= {"clusterer.k1": 3, "clusterer.k2": 1, "clusterer.min_samples": 2, "clusterer.eps": 0.6}
    if model["type"] == "WhitenedContrast":
        options |= {"head.parts": 2, "head.width": 16, "clusterer.margin": 1.0, "matcher.margin": 0.5}
    if model["type"] == "JSIA":
        options |= {f"generator.{name}": 8 for name in ("encoder_width", "style_width", "mlp_width")}
    if model["type"] == "AlignGAN":
        options |= {"generator.width": 4}
        options |= {"joint_discriminator.width": 4, "joint_discriminator.layers": 4}
    return options
