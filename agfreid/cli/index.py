import sys
from argparse import ArgumentParser, Namespace

from agfreid.cli.options import add_device, add_imports
from agfreid.cli.remove import format_counts, print_removal
from agfreid.datasets.modality_detection import AUTO, MODALITY_CHOICES
from agfreid.retrieval.gallery import Gallery


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the model; --remove does not read it")
    parser.add_argument("images", nargs="+", help="the output of extract-tracklets, or files or directories of crops")
    parser.add_argument("gallery", help="the gallery's directory, created if it does not exist")
    parser.add_argument(
        "--modality",
        choices=MODALITY_CHOICES,
        default=AUTO,
        help="the modality of the images (default: auto, from tracklets.csv or each image's colors)",
    )
    parser.add_argument("--camera", metavar="NAME", help="the camera of images that no tracklets.csv lists")
    parser.add_argument("--remove", action="store_true", help="erase the images' entries; the files need not exist")
    parser.add_argument("--allow-grayscale", action="store_true", help="accept grayscale images as visible")
    parser.add_argument("--allow-landscape", action="store_true", help="accept images shaped like full camera frames")
    add_device(parser)
    add_imports(parser)


def run(args: Namespace) -> None:
    if args.remove:
        gallery = Gallery(args.gallery)
        report = gallery.remove_entries(args.images, args.modality, camera=args.camera)
        print_removal(gallery, args.gallery, args.images, report)
    else:
        _add_images(args)


def _add_images(args: Namespace) -> None:
    from agfreid.engine.inference import load_model

    gallery = Gallery(args.gallery, load_model(args.checkpoint, args.device, imports=args.imports))
    report = gallery.index_images(
        args.images,
        args.modality,
        camera=args.camera,
        allow_grayscale=args.allow_grayscale,
        allow_landscape=args.allow_landscape,
    )
    print(f"Embedded {report.embedded_count:,} new or changed. {format_counts(gallery, args.gallery)}")
    if report.superseded_count:
        print(f"Erased {report.superseded_count:,} entries whose crops were replaced, moved or deleted.")
    for message in report.format_warnings():
        print(message, file=sys.stderr)
    report.raise_for_errors()
