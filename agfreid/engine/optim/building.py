"""Building a method's optimizers from the config's `optim_wrapper`."""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import torch
from mmengine.optim import DefaultOptimWrapperConstructor, build_optim_wrapper
from mmengine.optim.optimizer import default_constructor
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from agfreid.config.building import call_with_config, make_unknown_key_error, make_unknown_name_error, validate_integer
from agfreid.engine.optim.optimizers import MethodOptimizers
from agfreid.engine.optim.wrapper import FUSED_OPTIMIZERS, SkippableOptimWrapper
from agfreid.models.methods import Method
from agfreid.utils.errors import UserError

DEFAULT_CONSTRUCTOR = "DefaultOptimWrapperConstructor"
LAYER_DECAY_CONSTRUCTOR = "LearningRateDecayOptimWrapperConstructor"  # mmpretrain's name
# mmengine silently ignores any other key.
PARAMWISE_KEYS = {"custom_keys", "bias_lr_mult", *(f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat"))}


class GroupingConstructor(DefaultOptimWrapperConstructor):
    """mmengine's `paramwise_cfg` rules, with parameters of equal settings in one group, and so in one fused kernel.

    `layer_decay_rate` multiplies a learning rate once for every layer above the parameter's own.
    """

    def add_params(self, params: list[dict[str, Any]], module: Any, prefix: str = "", **options: Any) -> None:
        super().add_params(params, module, prefix, **options)
        if prefix:  # a recursive call
            return
        if "layer_decay_rate" in self.paramwise_cfg:
            self._apply_layer_decay(params, module)
        groups: dict[str, dict[str, Any]] = {}
        for group in params:
            settings = {key: value for key, value in group.items() if key != "params"}
            groups.setdefault(repr(sorted(settings.items())), settings | {"params": []})["params"] += group["params"]
        params[:] = groups.values()

    def _apply_layer_decay(self, groups: list[dict[str, Any]], module: Any) -> None:
        if not hasattr(module, "get_layer_depth"):
            raise ValueError(f"layer-wise decay applies to a backbone or trunk, not to {type(module).__name__}")
        names = {parameter: name for name, parameter in module.named_parameters()}
        for group in groups:
            depth, depth_count = module.get_layer_depth(names[group["params"][0]])
            scale = self.paramwise_cfg["layer_decay_rate"] ** (depth_count - 1 - depth)
            group["lr"] = group.get("lr", self.base_lr) * scale


def build_optimizers(method: Method, cfg: Mapping[str, Any]) -> MethodOptimizers:
    """Build one optimizer per key of `cfg`, which names a submodule. A fully frozen submodule gets none."""
    modules = {name: child for name, child in method.named_children() if list(child.parameters())}
    if unknown_names := cfg.keys() - modules.keys():
        raise make_unknown_key_error("optim_wrapper", min(unknown_names), modules)
    trainable = {name.partition(".")[0]: name for name, value in method.named_parameters() if value.requires_grad}
    for module_name, parameter_name in trainable.items():
        if module_name not in cfg:
            raise UserError(f"No optimizer trains '{parameter_name}'. Add 'optim_wrapper.{module_name}' to the config.")
    wrappers = {
        name: call_with_config(_build_wrapper, f"optim_wrapper.{name}", cfg[name], module=modules[name])
        for name in cfg
        if name in trainable
    }
    return MethodOptimizers(wrappers, next(method.parameters()).device, method.autocast_dtype == torch.float16)


def _build_wrapper(
    module: nn.Module,
    optimizer: Mapping[str, Any],
    paramwise_cfg: Mapping[str, Any] | None = None,
    clip_grad: Mapping[str, Any] | None = None,
    accumulative_counts: int = 1,
    constructor: str = DEFAULT_CONSTRUCTOR,
) -> SkippableOptimWrapper:
    validate_integer("accumulative_counts", accumulative_counts)
    constructors = OPTIM_WRAPPER_CONSTRUCTORS.module_dict | dict.fromkeys(
        (DEFAULT_CONSTRUCTOR, LAYER_DECAY_CONSTRUCTOR), GroupingConstructor
    )
    if constructor not in constructors:
        raise make_unknown_name_error("`constructor`", constructor, constructors)
    keys = set(paramwise_cfg or ())
    if constructor == LAYER_DECAY_CONSTRUCTOR:
        if "layer_decay_rate" not in keys:
            raise ValueError(f"{constructor} needs `paramwise_cfg.layer_decay_rate`")
        keys.remove("layer_decay_rate")
    elif constructor == DEFAULT_CONSTRUCTOR and "layer_decay_rate" in keys:
        raise ValueError(f"`layer_decay_rate` needs constructor={LAYER_DECAY_CONSTRUCTOR!r}")
    if constructor in (DEFAULT_CONSTRUCTOR, LAYER_DECAY_CONSTRUCTOR) and keys - PARAMWISE_KEYS:
        raise make_unknown_name_error("key of `paramwise_cfg`:", min(keys - PARAMWISE_KEYS), PARAMWISE_KEYS)
    if optimizer["type"] in (fused.__name__ for fused in FUSED_OPTIMIZERS):
        optimizer = {"fused": True, **optimizer}
    wrapper_cfg = dict(
        type=SkippableOptimWrapper,
        constructor=constructors[constructor],
        optimizer=optimizer,
        paramwise_cfg=paramwise_cfg,
        clip_grad=clip_grad,
        accumulative_counts=accumulative_counts,
    )
    # mmengine looks for mmcv's compiled operators with `pkgutil.find_loader`, which Python 3.14 removed.
    # It also logs a warning for each frozen parameter.
    replacements = {"mmcv_full_available": lambda: False, "print_log": lambda *arguments, **options: None}
    with patch.dict(vars(default_constructor), replacements):
        return build_optim_wrapper(module, wrapper_cfg)
