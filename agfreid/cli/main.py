"""The `agfreid` command. Each subcommand's module has `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import NoReturn

from agfreid import __version__
from agfreid.utils.errors import UserError
from agfreid.utils.process import configure_process
from agfreid.utils.text import EscapingWriter, escape_control_characters, escape_lines
from agfreid.utils.user_code import extend_sys_path

SUBCOMMANDS = {
    "demo": "generate a small synthetic dataset and train AGF on it",
    "train": "train every stage of a config, then test it",
    "test": "score a checkpoint",
    "evaluate": "score a features file from any code",
    "experiment": "run a study and write its table",
    "list-configs": "list the shipped configs and their published scores",
    "print-config": "print a fully resolved config",
    "check-data": "report a dataset's layout, counts and problems",
    "convert-checkpoint": "convert an authors' released weights to a checkpoint",
    "translate": "translate visible images to infrared",
    "visualize": "write an HTML report on a checkpoint",
    "plot-rankings": "plot the top results of given queries, for one or more checkpoints",
    "analyze": "count the parameters and FLOPs of a config's inference network",
    "cite": "print the methods' BibTeX entries",
    "extract-tracklets": "crop the people in videos, as a dataset for training and indexing",
    "index": "add tracklets or images to a gallery",
    "search": "rank a gallery against images of one person",
    "remove": "erase a gallery's entries by tracklet, camera, age or path",
    "export": "write the feature network as ONNX",
    "benchmark": "time a step and measure its peak memory",
}
OPENMMLAB_FLAGS = {
    "--amp": "--cfg-options precision=float16; the default is bfloat16 where it is native",
    "--launcher": "tools/dist_train.sh, torchrun or srun, which need no flag",
    "--no-validate": "--cfg-options train_cfg.val_interval=None",
    "--show-dir": "`agfreid visualize`",
}


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments"):
            flags = re.findall(r"--[\w-]+", message)
            message += "".join(
                f". For {flag}, use {OPENMMLAB_FLAGS[flag]}" for flag in flags if flag in OPENMMLAB_FLAGS
            )
        super().error(escape_control_characters(message))


def _escape_log_record(record: logging.LogRecord) -> bool:
    record.msg = escape_lines(record.getMessage())
    record.args = None
    return True


def main(argv: Sequence[str] | None = None) -> None:
    """Run the subcommand in `argv`, by default `sys.argv[1:]`. A UserError exits with status 2 and no traceback."""
    configure_process()
    argv = sys.argv[1:] if argv is None else argv
    parser = _ArgumentParser(prog="agfreid", description="Visible-infrared person re-identification.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="SUBCOMMAND")
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in argv[:1]:
            module = importlib.import_module(f"agfreid.cli.{name.replace('-', '_')}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    # Logs, results and errors quote file names and checkpoint contents, which may contain terminal escape sequences.
    logging.getLogger("agfreid").addFilter(_escape_log_record)
    try:
        with extend_sys_path(), redirect_stdout(EscapingWriter(sys.stdout)):
            args.run(args)
    except UserError as error:
        parser.exit(2, f"agfreid: error: {escape_lines(error)}\n")
    except KeyboardInterrupt:
        parser.exit(130, "agfreid: interrupted\n")
