from argparse import ArgumentParser, Namespace

from agfreid.retrieval.gallery import Gallery
from agfreid.retrieval.paths import format_lines
from agfreid.retrieval.retention import RemovalReport, parse_cutoff
from agfreid.retrieval.times import format_time
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError
from agfreid.utils.text import escape_control_characters


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("gallery", help="a gallery created by `agfreid index`")
    parser.add_argument("paths", nargs="*", help="files or directories, which need not exist any more")
    conditions = parser.add_argument_group("conditions", "Instead of paths. An entry must meet all that are given.")
    conditions.add_argument("--tracklet", action="append", metavar="ID", help="a tracklet (repeat for several)")
    conditions.add_argument("--camera", action="append", metavar="NAME", help="a camera (repeat for several)")
    conditions.add_argument("--older-than", metavar="AGE", help="an age such as 30d, or an ISO 8601 date or time")
    parser.add_argument("--modality", choices=list(map(str, Modality)), help="remove only entries of this modality")
    files = parser.add_mutually_exclusive_group()
    files.add_argument(
        "--delete-crops",
        action="store_const",
        const=True,
        help="also delete the image files, and their rows in tracklets.csv",
    )
    files.add_argument(
        "--keep-crops", action="store_const", const=False, dest="delete_crops", help="leave the image files on disk"
    )


def run(args: Namespace) -> None:
    cutoff = None if args.older_than is None else parse_cutoff(args.older_than)
    gallery = Gallery(args.gallery)
    report = gallery.remove_entries(
        args.paths or None,
        args.modality,
        tracklet_id=args.tracklet,
        camera=args.camera,
        older_than=cutoff,
        delete_crops=args.delete_crops,
    )
    print_removal(gallery, args.gallery, args.paths, report)
    if args.delete_crops:
        print(f"Deleted {report.deleted_file_count:,} image file(s).")
    if cutoff:
        print(f"The cutoff was {format_time(cutoff)}.")
    if report.untimed_count:
        print(f"{report.untimed_count:,} remaining image(s) have no recording time; their age is that of their files.")


def print_removal(gallery: Gallery, name: str, paths: list[str], report: RemovalReport) -> None:
    """Print the outcome of a removal. Raise `UserError` if `paths` were given and matched nothing."""
    if paths and not report.removed_count:
        raise UserError(
            f"{name} has no entry at or below these paths. Pass paths as `agfreid search` prints them."
            + format_lines(paths)
        )
    print(f"Removed {report.removed_count:,}. {format_counts(gallery, name)}")
    if report.kept_file_count:
        print(f"{report.kept_file_count:,} image file(s) of the removed entries remain on disk.")


def format_counts(gallery: Gallery, name: str) -> str:
    counts = " and ".join(f"{gallery.count(modality):,} {modality}" for modality in Modality)
    return f"{escape_control_characters(name)} holds {counts} images."
