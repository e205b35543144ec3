"""Export of the feature network as one ONNX file."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agfreid.datasets.modality_detection import (
    AUTO,
    MAX_COLORED_FRACTION,
    compute_colored_fraction,
    parse_modality_option,
    sample_grid,
)
from agfreid.deploy.input_formats import FLOAT_FORMATS, FloatFormat
from agfreid.deploy.onnx_graph import add_modality_branch, merge_modality_streams, set_features_output
from agfreid.deploy.onnx_resize import resize_images
from agfreid.engine.inference import Embedder, load_model
from agfreid.structures.modality import Modality
from agfreid.utils.errors import UserError, import_extra
from agfreid.utils.files import PathLike, atomic_write

UINT8_OPSET = 18
FLOAT_OPSET = 20  # The first with Gelu. OpenCV 5.1 crashes when it loads the decomposition into Erf.
TOLERANCE = 1e-4


class Uint8Wrapper(nn.Module):
    """Maps uint8 images of shape (batch, height, width, 3) to one (batch, feature_width) output per modality."""

    def __init__(self, model: Embedder) -> None:
        super().__init__()
        self.network = model.network
        self.size = model.size
        self.interpolation = model.interpolation

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = resize_images(images.permute(0, 3, 1, 2), self.size, self.interpolation)
        return tuple(self.network.embed(pixels, modality) for modality in Modality)


class FloatWrapper(nn.Module):
    """Maps a float32 input to its features or, if `modality` is None, to the outputs of `merge_modality_streams`."""

    def __init__(self, model: Embedder, float_format: FloatFormat, modality: Modality | None) -> None:
        super().__init__()
        self.network = model.network
        self.float_format = float_format
        self.modality = modality

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pixels = self.float_format.decode_input(images)
        if self.modality is not None:
            return (self.network.embed(pixels, self.modality),)
        is_infrared = compute_colored_fraction(sample_grid(pixels) * 255) <= MAX_COLORED_FRACTION
        return *(self.network.embed(pixels, modality) for modality in Modality), is_infrared


def export_onnx(
    checkpoint: PathLike,
    output_path: PathLike,
    imports: Sequence[str] = (),
    *,
    input_format: str = "uint8",
    modality: str = AUTO,
) -> float:
    """Export a checkpoint, and write the file only if ONNX Runtime reproduces the PyTorch features.

    Args:
        checkpoint: The model.
        output_path: The `.onnx` file to write.
        imports: Modules that register custom components.
        input_format: "uint8" for images of any size and a second input, `infrared`, or a key of `FLOAT_FORMATS`.
        modality: For a float format: "visible", "infrared", or "auto" to detect it in the graph for each image.

    Returns:
        The maximum absolute difference between the two runtimes' features, at most `TOLERANCE`.
    """
    if Path(output_path).suffix.lower() != ".onnx":
        raise UserError(f"{output_path} must end in .onnx. Pass the checkpoint first, then the output file.")
    fixed_modality = parse_modality_option(modality)
    if input_format == "uint8" and fixed_modality is not None:
        raise UserError(
            f"--modality {modality} needs --input-format {' or '.join(FLOAT_FORMATS)}. "
            "A uint8 graph takes the modality as its input `infrared`."
        )
    onnx, runtime, _ = (import_extra(module, "onnx") for module in ("onnx", "onnxruntime", "onnxscript"))
    model = load_model(checkpoint, "cpu", imports=imports)
    height, width = model.size
    metadata = {"fingerprint": model.fingerprint, "size": f"{height}x{width}", "input_format": input_format}
    if input_format == "uint8":
        onnx_model = _build_uint8_model(model)
    else:
        onnx_model = _build_float_model(model, FLOAT_FORMATS[input_format], fixed_modality)
        metadata["modality"] = modality
    onnx.helper.set_model_props(onnx_model, metadata)
    content = onnx_model.SerializeToString()

    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if input_format == "uint8":
        difference = _compute_uint8_difference(model, session)
    else:
        difference = _compute_float_difference(model, session, FLOAT_FORMATS[input_format], modality)
    if not difference <= TOLERANCE:
        raise UserError(
            f"The ONNX features of {checkpoint} differ from PyTorch's by {difference:.1e}, above the tolerance of "
            f"{TOLERANCE:g}, so {output_path} was not written. Look for a component that is random in eval mode "
            "or that depends on the batch."
        )
    with atomic_write(output_path) as file:
        file.write(content)
    return difference


def _build_uint8_model(model: Embedder) -> Any:
    # The exporter makes a dimension static if its example size is 1 or equals another size.
    example = torch.zeros(2, model.size[0] + 5, model.size[1] + 3, 3, dtype=torch.uint8)
    onnx_model = _trace_module(Uint8Wrapper(model), example, ("batch", "height", "width"), UINT8_OPSET, model.path)
    add_modality_branch(onnx_model.graph)
    return onnx_model


def _build_float_model(model: Embedder, float_format: FloatFormat, modality: Modality | None) -> Any:
    wrapper = FloatWrapper(model, float_format, modality)
    onnx_model = _trace_module(wrapper, torch.zeros(2, 3, *model.size), ("batch",), FLOAT_OPSET, model.path)
    if modality is None:
        merge_modality_streams(onnx_model.graph)
    else:
        set_features_output(onnx_model.graph, list(onnx_model.graph.node), onnx_model.graph.output[0].name)
    return onnx_model


def _trace_module(
    module: nn.Module, example: Tensor, dynamic_dimensions: Sequence[str], opset: int, path: PathLike
) -> Any:
    """Return an ONNX model whose input's leading dimensions are dynamic, with its common subgraphs merged."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                (example,),
                input_names=["images"],
                dynamic_shapes=(dict(enumerate(dynamic_dimensions)),),
                opset_version=opset,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"PyTorch cannot export {path}: {cause}. Replace the unsupported component.") from error
    assert program is not None
    # The exporter keeps a copy of a large folded constant for each use, such as a linear layer's transposed weight.
    passes = import_extra("onnx_ir.passes.common", "onnx")
    passes.DeduplicateHashedInitializersPass()(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)
    return program.model_proto


def _compute_uint8_difference(model: Embedder, session: Any) -> float:
    """Compare the runtimes at a batch size and an image size that differ from the traced ones."""
    height, width = model.size
    images = np.random.default_rng(0).integers(0, 256, (3, height // 2, width // 2, 3), np.uint8)
    differences = [
        session.run(None, {"images": images, "infrared": np.array(modality is Modality.INFRARED)})[0]
        - model.embed(list(images), modality, color_order="rgb")
        for modality in Modality
    ]
    return float(np.abs(differences).max())


def _compute_float_difference(model: Embedder, session: Any, float_format: FloatFormat, modality: str) -> float:
    """Compare the runtimes on color and gray images, at a batch size that differs from the traced one."""
    images = np.random.default_rng(0).integers(0, 256, (3, *model.size, 3), np.uint8)
    images[1] = images[1, :, :, :1]
    (features,) = session.run(None, {"images": float_format.encode_images(images)})
    return float(np.abs(features - model.embed(list(images), modality, color_order="rgb")).max())
