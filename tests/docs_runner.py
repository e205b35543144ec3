"""Runs the commands and snippets of documentation pages, with every config shrunk.

A Python block whose first line is `# name.py` is a file to write. tests/test_install.py runs the install commands.
"""

import re
import runpy
import shlex
import shutil
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch as mock_patch

import mmengine.registry
import pytest
from PIL import Image

import agfreid.registry
from agfreid.cli.main import main
from agfreid.config import loading
from agfreid.synthetic.dataset import generate_synthetic_dataset
from tests.datasets.dataset_builders import make_folder, make_regdb
from tests.tiny import shrink_config
from tests.video.clips import detect_rectangles, write_footage

REPO = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(bash|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def list_pages(source_directory):
    patterns = ("README.md", "docs/*.md", "configs/*/README.md")
    return [page for pattern in patterns for page in sorted(source_directory.glob(pattern))]


@contextmanager
def enter_demo_directory(directory, synthetic_root):
    """Change to `directory`, create the datasets at their default paths, and run the demo."""
    validate_config = loading.validate_config

    def shrink_and_validate(cfg):
        for key, value in shrink_config(cfg, epoch_length=1).items():
            loading.set_config_value(cfg, key, value)
        return validate_config(cfg)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "validate_config", shrink_and_validate)
        patch.setattr(
            "agfreid.apis.demo.generate_synthetic_dataset",
            partial(generate_synthetic_dataset, train=4, val=2, test=8, frames=2),
        )
        patch.setattr(sys, "path", list(sys.path))
        patch.chdir(directory)
        shutil.copytree(synthetic_root, "data/SYSU-MM01")
        make_regdb(directory / "data/RegDB")
        make_folder(directory / "data/people")
        Image.fromarray(write_footage(directory / "footage")[0]).save("person.jpg")
        patch.setattr("agfreid.video.hub_detector.HubDetector", lambda name, device: detect_rectangles)
        for name in ("tools", "configs"):
            (directory / name).symlink_to(REPO / name)
        main(["demo"])
        yield directory
    unload_modules({path.stem for path in directory.glob("*.py")})


def unload_modules(names):
    """Remove modules and their registered types, so that another version of the docs can reuse the names."""
    for name in names:
        sys.modules.pop(name, None)
    for registry in (*vars(agfreid.registry).values(), *vars(mmengine.registry).values()):
        if isinstance(registry, mmengine.registry.Registry):
            for type_name, component in list(registry.module_dict.items()):
                if component.__module__ in names:
                    del registry.module_dict[type_name]


def run_page(page):
    namespace = {}
    for language, code in BLOCK.findall(page.read_text()):
        if file_name := re.match(r"# (\w+\.py)\n", code):
            Path(file_name[1]).write_text(code)
        elif language == "python":
            exec(code, namespace)
        else:
            for line in code.replace("\\\n", "").splitlines():
                run_command(shlex.split(line, comments=True))
    if page.name == "extending.md":
        assert "loss/pull" in Path("work_dirs/mine/vis_data/scalars.json").read_text()


def run_command(arguments):
    if arguments[0] == "make":
        assert re.search(rf"^{arguments[1]}:", (REPO / "Makefile").read_text(), re.MULTILINE)
    elif arguments[0] == "agfreid":
        main(arguments[1:])
    else:  # as one process; tests/engine/test_distributed.py starts torchrun itself
        assert arguments[0] in ("python", "torchrun")
        script_index = next(index for index, argument in enumerate(arguments) if argument.startswith("tools/"))
        with mock_patch.object(sys, "argv", arguments[script_index:]):
            runpy.run_path(arguments[script_index], run_name="__main__")
