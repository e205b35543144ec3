from argparse import ArgumentParser, Namespace

from agfreid.cli.options import add_device, add_imports
from agfreid.datasets.modality_detection import AUTO, MODALITY_CHOICES
from agfreid.structures.modality import Modality


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", help="a gallery created by `agfreid index`")
    parser.add_argument("query", nargs="*", help="images of one identity: files or directories")
    parser.add_argument("--tracklet", metavar="ID", help="instead of images, query with a tracklet of the gallery")
    parser.add_argument("--tracklet-camera", metavar="NAME", help="that tracklet's camera, if its ID is ambiguous")
    parser.add_argument(
        "--modality", choices=MODALITY_CHOICES, default=AUTO, help="the modality of the query (default: auto)"
    )
    parser.add_argument(
        "--among", choices=[*map(str, Modality), "all"], help="the modality to search (default: the other one)"
    )
    parser.add_argument(
        "--camera", action="append", metavar="NAME", help="search only this camera (repeat for several)"
    )
    parser.add_argument(
        "--since", metavar="TIME", help="an ISO 8601 date or time (local unless it has an offset), or an age: 12h"
    )
    parser.add_argument("--until", metavar="TIME", help="likewise; a date includes its whole day")
    parser.add_argument("--top", type=int, default=10, metavar="K", help="the number of matches (default: 10)")
    parser.add_argument("--out", metavar="FILE", help="also write the results as .json, .csv or .html")
    parser.add_argument(
        "--calibration",
        metavar="FEATURES.npz",
        help="apply a threshold calibrated on this file from `agfreid test --save-features`",
    )
    parser.add_argument(
        "--fpir",
        type=float,
        metavar="RATE",
        help="the fraction of searches for an absent identity that may reach the threshold (default: 0.01)",
    )
    parser.add_argument(
        "--false-accepts",
        type=float,
        metavar="RATE",
        help="instead of --fpir, the fraction of different-identity pairs that may reach the threshold",
    )
    parser.add_argument("--checkpoint", help="the gallery's model, if it has moved")
    add_device(parser)
    add_imports(parser)


def run(args: Namespace) -> None:
    from agfreid.retrieval.gallery import Gallery, validate_query_options, validate_threshold_options
    from agfreid.retrieval.tracklet_index import parse_search_filter

    # Validate before the model loads.
    validate_query_options(args.query or None, args.tracklet, args.tracklet_camera)
    validate_threshold_options(args.calibration, args.fpir, args.false_accepts)
    search_filter = parse_search_filter(args.camera, args.since, args.until)
    gallery = Gallery(args.gallery)
    if args.query:
        gallery.load_model(args.checkpoint, device=args.device, imports=args.imports)
    result = gallery.search(
        args.query or None,
        args.modality,
        args.top,
        tracklet_id=args.tracklet,
        tracklet_camera=args.tracklet_camera,
        among=args.among,
        camera=args.camera,
        since=search_filter.since,
        until=search_filter.until,
        calibration=args.calibration,
        fpir=args.fpir,
        false_accepts=args.false_accepts,
    )
    print(result)
    if args.out:
        result.save(args.out)
