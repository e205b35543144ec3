from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from agfreid.cli.options import add_device
from agfreid.datasets.modality_detection import MODALITY_CHOICES
from agfreid.datasets.tracklet_table import TABLE_NAME, read_tracklet_table
from agfreid.video.job import extract_tracklets
from agfreid.video.settings import Settings


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("videos", nargs="+", metavar="VIDEO", help="a video file, a directory of them, or a directory of frames")
    add("output_directory", metavar="OUTPUT_DIRECTORY", help="receives the crops and tracklets.csv")
    add("--modality", choices=MODALITY_CHOICES, help="default: auto, for each frame; state it for false-color thermal")
    add("--camera", metavar="NAME", help="default: the video's subdirectory, or its name without the time")
    add("--start-time", metavar="TIME", help="of the first frame, in ISO 8601 (default: from the name or the metadata)")
    add(
        "--timezone", metavar="ZONE", help="of times without an offset, such as Europe/Berlin (default: this machine's)"
    )
    add("--frame-rate", type=float, metavar="FPS", help="of a directory of frames, or of a file with wrong timestamps")
    add("--sample-rate", type=float, metavar="FPS", help=f"frames used per second (default: {Settings.sample_rate:g})")
    add("--max-crops", type=int, metavar="N", help=f"crops kept per tracklet (default: {Settings.max_crops})")
    add("--min-height", type=int, metavar="PIXELS", help=f"of a person (default: {Settings.min_height})")
    add("--detector", metavar="MODEL", help=f"a hub model or its directory (default: {Settings.detector})")
    add("--min-score", type=float, metavar="S", help="of a detection (default: 0.5; 0.9 for DETR and YOLOS)")
    add_device(parser)
    add("--batch-size", type=int, metavar="N", help="frames per call of the detector (default: 8 on a GPU, else 1)")
    add("--tracks", metavar="FILE", help="your tracker's MOTChallenge file, or a directory with one per video")
    add("--person-class", type=int, metavar="N", help="the class of people, if --tracks has several classes")
    add("--overwrite", action="store_true", help="extract finished videos again, and replace their crops")


def run(args: Namespace) -> None:
    arguments = {name: value for name, value in vars(args).items() if name != "run"}
    extract_tracklets(**arguments, report=partial(print, flush=True))
    # The table, unlike the videos' summaries, reflects what `remove --delete-crops` has deleted since.
    tracklet_ids = {row.tracklet_id for row in read_tracklet_table(Path(args.output_directory, TABLE_NAME))}
    print(f"{args.output_directory} holds {len(tracklet_ids):,} tracklets.")
