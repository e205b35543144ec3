"""Visible-infrared person re-identification."""

import importlib
from typing import Any

__version__ = "0.1.0"

# Imported on first use, so that `agfreid --help` and `evaluate` never load torch.
_MODULE_BY_NAME = {
    "load_model": "agfreid.engine.inference",
    "Gallery": "agfreid.retrieval.gallery",
    "BoxEncoder": "agfreid.deploy.encoder",
    "ReIDRunner": "agfreid.engine.runner",
    "train": "agfreid.apis.train",
    "test": "agfreid.apis.test",
    "evaluate": "agfreid.apis.evaluate",
    "extract_tracklets": "agfreid.video.job",
    "UserError": "agfreid.utils.errors",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'agfreid' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME[name]), name)
