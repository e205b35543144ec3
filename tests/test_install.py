"""Building, installing and starting the package."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from agfreid.cli.main import SUBCOMMANDS

REPO = Path(__file__).parents[1]


def run_command(*command, cwd=None):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def build_wheel(output_directory, *options):
    """Build from a source archive, so that stale files of an earlier build cannot hide a missing one."""
    run_command(sys.executable, "-m", "build", *options, "--outdir", output_directory, REPO)
    return next(output_directory.glob("*.whl"))


def test_wheel_contains_every_module_config_and_template(tmp_path):
    expected = {path.relative_to(REPO) for path in (*REPO.glob("agfreid/**/*.py"), *REPO.glob("agfreid/*/templates/*"))}
    expected |= {"agfreid" / path.relative_to(REPO) for path in REPO.glob("configs/**/*.py")}
    expected |= {"agfreid" / path.relative_to(REPO) for path in REPO.glob("configs/*/metafile.yml")}
    with zipfile.ZipFile(build_wheel(tmp_path, "--no-isolation")) as wheel:
        assert {Path(name) for name in wheel.namelist() if name.startswith("agfreid/")} == expected


@pytest.mark.parametrize("subcommand", SUBCOMMANDS)
def test_each_tool_prints_help_without_loading_torch(subcommand):
    tool = REPO / "tools" / f"{subcommand.replace('-', '_')}.py"
    command = [sys.executable, "-X", "importtime", tool, "--help"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(REPO)})
    assert result.stdout.startswith(f"usage: agfreid {subcommand}")
    assert " torch\n" not in result.stderr


def test_demo_rejects_a_foreign_work_dir(run_cli_expecting_error, tmp_path):
    (tmp_path / "data").mkdir()
    assert "`agfreid demo` did not write" in run_cli_expecting_error("demo", "--work-dir", tmp_path)
    assert (tmp_path / "data").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_clean_install_runs_the_demo_outside_the_checkout(source, tmp_path):
    run_command(sys.executable, "-m", "venv", tmp_path / "env")
    pip, agfreid = tmp_path / "env/bin/pip", tmp_path / "env/bin/agfreid"
    run_command(pip, "install", "--no-compile", build_wheel(tmp_path) if source == "wheel" else f"git+{REPO.as_uri()}")
    run_command(pip, "install", "--force-reinstall", "--no-deps", "opencv-python-headless")
    demo = tmp_path / "work_dirs/demo"

    run_command(agfreid, "demo", cwd=tmp_path)
    scores = json.loads((demo / "scores.json").read_text())
    identity_count = len((demo / "data/exp/test_id.txt").read_text().split(","))
    assert scores["all_single/rank1"] >= 3 * 100 / identity_count
    assert f"{scores['all_single/mAP']:.2f}" in run_command(
        agfreid, "test", "agf_demo", demo / "final.pth", cwd=tmp_path
    )
    run_command(
        agfreid, "index", demo / "final.pth", demo / "data/cam1", "gallery", "--modality", "visible", cwd=tmp_path
    )
    assert "cam1" in run_command(
        agfreid, "search", "gallery", demo / "data/cam3/0001", "--modality", "infrared", cwd=tmp_path
    )
    export = subprocess.run([agfreid, "export", demo / "final.pth", "x.onnx"], cwd=tmp_path, capture_output=True)
    assert (export.returncode, b"[onnx]" in export.stderr) == (2, True)
