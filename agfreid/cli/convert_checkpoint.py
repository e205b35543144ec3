from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "method", choices=["jsia", "aligngan", "agw", "caj", "deen", "dns", "saai", "pmt", "adca", "pgm"]
    )
    parser.add_argument("source", help="the released file, or for jsia and aligngan the directory of files")
    parser.add_argument("out", metavar="OUT.pth")
    parser.add_argument("--dataset", metavar="NAME", help="sysu, regdb or llcm (default: by the classifier's size)")
    parser.add_argument("--trial", type=int, metavar="N", help="the RegDB trial that the model was trained on")


def run(args: Namespace) -> None:
    from agfreid.converters.convert import convert_checkpoint, get_config_name

    checkpoint = convert_checkpoint(args.method, args.source, args.out, args.dataset, args.trial)
    print(f"Wrote {args.out}. Its config is {get_config_name(args.method, checkpoint.trained_on[0]['dataset'])}.")
