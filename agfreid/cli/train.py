from argparse import ArgumentParser, Namespace

from agfreid.cli import options
from agfreid.cli.scores import print_scores


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_data_root(parser)
    parser.add_argument("--work-dir", metavar="W", help="where the run is kept (default: work_dirs/<config>)")
    earlier = parser.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue the run in the work directory, or start one")
    earlier.add_argument("--overwrite", action="store_true", help="replace the run in the work directory")
    options.add_split(parser)
    options.add_device(parser)
    options.add_cfg_options(parser)


def run(args: Namespace) -> None:
    from agfreid.apis.train import train

    scores = train(
        args.config,
        data_root=args.data_root,
        work_dir=args.work_dir,
        resume=args.resume,
        overwrite=args.overwrite,
        split=args.split,
        device=args.device,
        options=args.cfg_options,
    )
    if scores:
        print_scores(scores)
