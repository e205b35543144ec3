import json
import os
import socket
import subprocess
import sys

import pytest
import torch

from agfreid.apis.test import test as score_checkpoint
from agfreid.checkpoint.format import Checkpoint
from agfreid.datasets.layouts import SYSU
from agfreid.evaluation.split_file import write_split_file
from agfreid.synthetic.dataset import generate_synthetic_dataset
from tests.engine.ranks import make_options
from tests.tiny import CONFIGS

QUICK_NAMES = ["agf", "agw"]  # AGF runs AlignGAN and JSIA
SLOW_NAMES = [name for name in CONFIGS if name not in QUICK_NAMES]
WORKER = ["-m", "tests.engine.ranks"]


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def environment(**variables):
    return (
        os.environ
        | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        | variables
    )


def torchrun(*arguments, **variables):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    command = [*launcher, *rendezvous, *WORKER, *map(str, arguments)]
    return subprocess.run(command, env=environment(**variables), timeout=400).returncode


@pytest.fixture(scope="module")
def odd_sized_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("odd") / "data"
    generate_synthetic_dataset(root, train=6, val=2, test=3, frames=2)
    os.remove(SYSU(root).split().scored[-1].path)
    counts = {(int(f.parent.name[3:]), int(f.name)): len(os.listdir(f)) for f in root.glob("cam?/*")}
    write_split_file(root / "exp/rand_perm_cam.mat", counts, 0)
    assert len(SYSU(root).split().scored) % 2
    return root


def run_job(root, out, names):
    assert torchrun(root, out, *names) == 0
    return out


@pytest.fixture(scope="module")
def job(odd_sized_root, tmp_path_factory):
    return run_job(odd_sized_root, tmp_path_factory.mktemp("job"), QUICK_NAMES)


@pytest.fixture(scope="module")
def slow_job(odd_sized_root, tmp_path_factory):
    return run_job(odd_sized_root, tmp_path_factory.mktemp("slow_job"), SLOW_NAMES)


def assert_ranks_agree(out, name):
    first, second = (torch.load(out / f"{name}.{rank}") for rank in range(2))
    for part in ("parameters", "buffers"):
        torch.testing.assert_close(first[part], second[part], rtol=0, atol=0)
    assert first["labels"] != second["labels"]
    assert first["scores"] == second["scores"]
    return json.loads(first["scores"])


@pytest.mark.parametrize("name", [*QUICK_NAMES, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_NAMES)])
def test_two_processes_agree_and_score_as_one_does(name, odd_sized_root, request):
    job = request.getfixturevalue("job" if name in QUICK_NAMES else "slow_job")
    single_process_scores = score_checkpoint(
        CONFIGS[name], job / name / "final.pth", data_root=odd_sized_root, device="cpu", options=make_options(name)
    )
    assert assert_ranks_agree(job, name) == single_process_scores


def test_job_with_killed_rank_fails_and_resumes_under_slurm(job, odd_sized_root, tmp_path):
    assert torchrun(odd_sized_root, tmp_path, "agf", DIE="1") != 0
    assert Checkpoint.load(tmp_path / "agf/translator/latest.pth").training["iteration"] == 2

    step = dict(SLURM_STEP_NUM_TASKS="2", SLURM_STEP_TASKS_PER_NODE="2", SLURM_STEP_NODELIST="here", SLURM_JOB_ID="1")
    step |= dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=find_free_port())
    command = [sys.executable, *WORKER, str(odd_sized_root), str(tmp_path), "agf"]
    tasks = [subprocess.Popen(command, env=environment(**step, SLURM_PROCID=n, SLURM_LOCALID=n)) for n in "01"]
    assert [task.wait(300) for task in tasks] == [0, 0]
    resumed, uninterrupted = (Checkpoint.load(directory / "agf/final.pth") for directory in (tmp_path, job))
    assert resumed.fingerprint() == uninterrupted.fingerprint()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs two GPUs")
def test_nccl(odd_sized_root, tmp_path):
    assert torchrun(odd_sized_root, tmp_path, *CONFIGS, DEVICE="cuda") == 0
    for name in CONFIGS:
        assert_ranks_agree(tmp_path, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pgm", "unlabeled"])
def test_job_without_labels_resumes_with_each_ranks_memory(name, odd_sized_root, tmp_path):
    run_job(odd_sized_root, tmp_path / "uninterrupted", [name])
    assert_ranks_agree(tmp_path / "uninterrupted", name)
    assert torchrun(odd_sized_root, tmp_path / "killed", name, DIE="1", DIE_AT="1") != 0
    run_job(odd_sized_root, tmp_path / "killed", [name])
    resumed, uninterrupted = (
        Checkpoint.load(tmp_path / run / name / "final.pth") for run in ("killed", "uninterrupted")
    )
    assert resumed.fingerprint() == uninterrupted.fingerprint()
