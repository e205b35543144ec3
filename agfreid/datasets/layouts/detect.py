"""Detecting which registered dataset a directory contains."""

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from agfreid.config.building import call_with_config, get_parameters
from agfreid.datasets.layouts.base import Layout
from agfreid.datasets.layouts.root import find_root
from agfreid.datasets.layouts.scan import format_name_list
from agfreid.registry import DATASETS
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike


def detect_layout(root: PathLike, trial: int = 1, preferred_config: Mapping[str, Any] | None = None) -> Layout:
    """Build the dataset in `DATASETS` whose `is_root` accepts `root`.

    Custom datasets take precedence over built-in ones, and a subclass over its base class.

    Args:
        root: The dataset's directory, or its parent.
        trial: Passed to a dataset whose constructor has a `trial` argument.
        preferred_config: A `dataset` config, such as a checkpoint's. If its type accepts `root`, it is built with its
            own arguments and the new root.

    Raises:
        UserError: If no dataset accepts `root`, or several unrelated custom ones do.
    """
    classes = _get_layout_classes()
    descriptions = "".join(
        f"\n  {layout.METAINFO.get('name', type_name)}: {layout.METAINFO.get('expected', 'not described')}"
        for type_name, layout in classes.items()
    )
    directory = find_root(
        root,
        lambda candidate: any(layout.is_root(candidate) for layout in classes.values()),
        f"one of these:{descriptions}\nA custom dataset needs --import MODULE.",
    )
    matches = {type_name: layout for type_name, layout in classes.items() if layout.is_root(directory)}
    if preferred_config and preferred_config.get("type") in matches:
        config = dict(preferred_config)
    else:
        config = {"type": _select_type_name(directory, matches)}
    layout_class = matches[config.pop("type")]
    if "trial" in get_parameters(layout_class):
        config.setdefault("trial", trial)
    return call_with_config(layout_class, "dataset", config | {"root": directory})


def _get_layout_classes() -> dict[str, type[Layout]]:
    # Not `get_registered_types`, whose logging imports torch. This package's `__init__` registers the built-in ones.
    return {
        type_name: registered
        for type_name, registered in DATASETS.module_dict.items()
        if isinstance(registered, type) and issubclass(registered, Layout) and not inspect.isabstract(registered)
    }


def _select_type_name(root: Path, matches: Mapping[str, type[Layout]]) -> str:
    custom = {layout: name for name, layout in matches.items() if not layout.__module__.startswith("agfreid.")}
    base_classes = {base for layout in custom for base in layout.__mro__[1:]}
    type_names = [name for layout, name in custom.items() if layout not in base_classes]
    if len(type_names) > 1:
        raise UserError(
            f"{root} matches several custom datasets: {format_name_list(type_names)}. "
            "Import only one of them, or give them different `markers`."
        )
    return max(type_names or matches, key=lambda name: matches[name].get_detection_priority(root))
