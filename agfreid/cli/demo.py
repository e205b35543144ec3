from argparse import ArgumentParser, Namespace

from agfreid.cli import options
from agfreid.cli.scores import print_scores


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--work-dir", metavar="W", default="work_dirs/demo", help="default: %(default)s")
    options.add_device(parser)


def run(args: Namespace) -> None:
    from agfreid.apis.demo import demo

    print_scores(demo(args.work_dir, args.device))
