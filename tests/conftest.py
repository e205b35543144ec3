from functools import cache
from pathlib import Path

import pytest

from agfreid.cli.main import main
from agfreid.synthetic.dataset import generate_synthetic_dataset

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# These start first, so that no worker begins a long file while the other is about to finish.
LONGEST_FILES = (
    "tests/test_docs.py",
    "tests/engine/test_distributed.py",
    "tests/engine/test_acceleration.py",
    "tests/apis/test_train.py",
    "tests/deploy/test_export.py",
    "tests/test_configs.py",
    "tests/engine/test_resume.py",
    "tests/engine/test_runner.py",
)


def pytest_collection_modifyitems(config, items):
    ranks = {config.rootpath / path: rank for rank, path in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


@pytest.fixture(scope="session")
def shared():
    """Reference values and real images, stored next to the checkout."""
    if not (SHARED_DIRECTORY / "golden").is_dir():
        pytest.skip("the reference directory ../shared is absent")
    return SHARED_DIRECTORY


@pytest.fixture
def run_cli(capsys):
    """Run a subcommand in this process and return its stdout."""

    def run(*arguments):
        capsys.readouterr()
        main([str(argument) for argument in arguments])
        return capsys.readouterr().out

    return run


@pytest.fixture
def run_cli_expecting_error(capsys):
    """Run a subcommand that must end with status 2, and return its message."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        assert exit_info.value.code == 2
        return capsys.readouterr().err

    return run


@pytest.fixture(scope="session")
def synthetic_root(tmp_path_factory):
    """A small dataset in SYSU-MM01's layout."""
    root = tmp_path_factory.mktemp("synthetic") / "data"
    generate_synthetic_dataset(root, train=6, val=3, test=5, frames=2)
    return root


@pytest.fixture(scope="session")
def get_trained_run(tmp_path_factory, synthetic_root):
    """Return the work directory of a tiny model trained on `synthetic_root`, by method name. Do not modify it."""
    from agfreid.apis.train import train
    from tests.tiny import CONFIGS, make_tiny_options

    @cache
    def train_once(name):
        work_dir = tmp_path_factory.mktemp(name)
        train(
            CONFIGS[name],
            data_root=synthetic_root,
            work_dir=work_dir,
            device="cpu",
            options=make_tiny_options(CONFIGS[name]),
        )
        return work_dir

    return train_once
