from argparse import ArgumentParser, Namespace

from agfreid.cli.options import add_imports

INPUT_DESCRIPTIONS = {
    "uint8": "uint8 RGB (batch, height, width, 3) of any size; infrared, one bool",
    "imagenet": "float32 RGB (batch, 3, height, width), normalized with ImageNet's mean and standard deviation",
    "unit": "float32 RGB (batch, 3, height, width) in [0, 1]",
    "bgr255": "float32 BGR (batch, 3, height, width) in [0, 255]",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="the model")
    parser.add_argument("out", metavar="OUT.onnx", help="the file to write")
    parser.add_argument(
        "--input-format",
        choices=list(INPUT_DESCRIPTIONS),
        default="uint8",
        help="uint8 (default): images of any size, and their modality as a second input. The others have one float32 "
        "NCHW input, for trackers. imagenet: normalized RGB (boxmot); unit: RGB in [0, 1]; bgr255: BGR in [0, 255] "
        "(OpenVINO)",
    )
    parser.add_argument(
        "--modality",
        choices=["auto", "visible", "infrared"],
        default="auto",
        help="for the float32 formats: the modality of all images, or auto (default) to detect it in the graph",
    )
    add_imports(parser)


def run(args: Namespace) -> None:
    from agfreid.deploy.export import export_onnx

    max_difference = export_onnx(
        args.checkpoint, args.out, args.imports, input_format=args.input_format, modality=args.modality
    )
    print(
        f"Wrote {args.out}. ONNX Runtime agrees with PyTorch to {max_difference:.0e}.\n"
        f"Inputs: images, {INPUT_DESCRIPTIONS[args.input_format]}. Output: features."
    )
