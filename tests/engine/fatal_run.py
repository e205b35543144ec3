"""Runs a subcommand in a forked process that kills itself at a chosen event. The fork saves importing torch each time.

python -m tests.engine.fatal_run      reads JSON lines [arguments, event, count, signal], and prints exit codes
"""

import json
import os
import sys
import traceback

import matplotlib.pyplot  # noqa: F401
import torch

from agfreid.apis import train  # noqa: F401
from agfreid.cli.main import main
from agfreid.engine.loops import PhasedTrainLoop
from agfreid.evaluation.metric import ReIDMetric
from agfreid.models.backbones.library import import_mmpretrain_backbones


def install_kill_point(event, count, number):
    """Send signal `number` to this process the `count`th time that it reaches `event`."""
    reached = 0

    def record_event(name):
        nonlocal reached
        reached += name == event
        if name == event and reached == count:
            os.kill(os.getpid(), number)

    def before(owner, method, name):
        original = getattr(owner, method)
        setattr(owner, method, lambda *arguments: (record_event(name(*arguments)), original(*arguments))[1])

    def save_in_two_parts(content, file, save=torch.save):
        file.write(b"the start of a checkpoint")
        file.flush()
        record_event("checkpoint write")
        file.seek(0)
        save(content, file)

    torch.save = save_in_two_parts
    before(PhasedTrainLoop, "run_step", lambda *_: "step")
    before(ReIDMetric, "process", lambda *_: "test")
    before(os, "replace", lambda source, target: f"rename {os.path.splitext(target)[1]}")


def serve():
    import_mmpretrain_backbones()
    for line in sys.stdin:
        arguments, *kill_point = json.loads(line)
        if not (child := os.fork()):
            os.dup2(2, 1)
            status = 0
            try:
                install_kill_point(*kill_point)
                main(arguments)
            except SystemExit as stop:
                status = stop.code
            except BaseException:
                traceback.print_exc()
                status = 1
            os._exit(status)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
