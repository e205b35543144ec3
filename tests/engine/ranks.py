"""One process of a job:  python -m tests.engine.ranks DATA OUT NAME [NAME ...]

Trains each named method, and writes what this rank results with.
DIE=<rank> kills that rank after DIE_AT steps, by default 2.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch

from agfreid.apis.train import train
from agfreid.engine.loops import PhasedTrainLoop
from agfreid.engine.runner import ReIDRunner
from tests.tiny import CONFIGS, make_tiny_options

EPOCH_LENGTH = 2


def make_options(name):
    return make_tiny_options(CONFIGS[name], EPOCH_LENGTH) | {"checkpoint.iterations": 1, "test.batch_size": 7}


def main(root, out, *names):
    step, make_checkpoint, results = PhasedTrainLoop.run_step, ReIDRunner.make_checkpoint, {}

    def record_step(loop, batches):
        if os.environ.get("DIE") == os.environ["RANK"] and loop.iter == int(os.environ.get("DIE_AT", 2)):
            os.kill(os.getpid(), signal.SIGKILL)
        results["labels"] = results.get("labels", []) + [batch.labels.tolist() for batch in batches.values()]
        return step(loop, batches)

    def record_checkpoint(runner, *arguments):
        results["parameters"] = [value.detach().cpu().clone() for value in runner.model.parameters()]  # before sharing
        checkpoint = make_checkpoint(runner, *arguments)
        results["buffers"] = [
            checkpoint.state_dict.get(name, value).cpu() for name, value in runner.model.named_buffers()
        ]
        return checkpoint

    PhasedTrainLoop.run_step, ReIDRunner.make_checkpoint = record_step, record_checkpoint
    for name in names:
        device = os.environ.get("DEVICE", "cpu")
        scores = train(
            CONFIGS[name],
            data_root=root,
            work_dir=Path(out, name),
            resume=True,
            device=device,
            options=make_options(name),
        )
        torch.save(results | {"scores": json.dumps(scores)}, Path(out, f"{name}.{os.environ['RANK']}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
