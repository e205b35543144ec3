"""Computing features with a trained model."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import batched
from operator import length_hint
from os import PathLike as OsPath
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from agfreid.checkpoint.fingerprint import compute_model_fingerprint
from agfreid.checkpoint.format import Checkpoint
from agfreid.config.building import validate_integer
from agfreid.config.loading import ConfigDict, import_modules
from agfreid.datasets.cache import parse_resize, prefetch, stack_images
from agfreid.datasets.evaluation_loader import ImageBatch
from agfreid.datasets.images import as_rgb, read_image, resize_image
from agfreid.datasets.modality_detection import AUTO, detect_modality, parse_modality_option
from agfreid.engine.transfer import BATCH_SIZES, map_on_device
from agfreid.structures.modality import Modality
from agfreid.utils.device import handle_out_of_memory, select_device
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.progress import make_progress_bar

type AnyImage = PathLike | np.ndarray | Image.Image


def select_batch_size(setting: int | None, device: torch.device) -> int:
    """Resolve `test.batch_size`, where None is a size that suits the device."""
    if setting is None:
        return BATCH_SIZES[device.type]
    validate_integer("test.batch_size", setting)
    return setting


class Embedder:
    """The result of `load_model`. The dot product of two features is the images' similarity, in [-1, 1]."""

    def __init__(self, checkpoint: Checkpoint, cfg: ConfigDict, device: torch.device, bfloat16: bool) -> None:
        self.checkpoint = checkpoint
        self.path = checkpoint.path
        self.cfg = cfg
        self.device = device
        self.resize = parse_resize("test", cfg["test"])
        self.size, self.interpolation = self.resize
        self.batch_size = select_batch_size(cfg["test"].get("batch_size"), device)
        with torch.random.fork_rng(devices=[]):  # building draws initial weights from the caller's generator
            self.network = checkpoint.build_model(cfg["model"])
        self.network.prepare_for_inference()
        self.network.autocast_dtype = torch.bfloat16 if bfloat16 else None
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for two models only if their features are comparable."""
        return compute_model_fingerprint(self.checkpoint, self.cfg["model"], self.resize)

    @cached_property
    def width(self) -> int:
        """The length of a feature."""
        ((_, features),) = self.extract_features([ImageBatch(torch.zeros(1, 3, *self.size).byte(), Modality.INFRARED)])
        return features.shape[1]

    def embed(
        self, images: AnyImage | Iterable[AnyImage], modality: str | Modality = AUTO, *, color_order: str | None = None
    ) -> np.ndarray:
        """Compute the features of images.

        Args:
            images: One or more paths, arrays or PIL images, of any size.
            modality: "visible", "infrared", or "auto" to detect it in each image.
            color_order: "rgb" or "bgr"; required for color arrays.

        Returns:
            A float32 array of shape (images, width).
        """
        batches = list(self.embed_batches(images, modality, color_order=color_order))
        return np.concatenate(batches) if batches else np.empty((0, self.width), np.float32)

    def embed_batches(
        self, images: AnyImage | Iterable[AnyImage], modality: str | Modality = AUTO, *, color_order: str | None = None
    ) -> Iterator[np.ndarray]:
        """Like `embed`, but yield one batch at a time, in constant memory."""
        stated_modality = parse_modality_option(modality)
        if isinstance(images, str | OsPath | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4):
            images = [images]

        def load_chunk(chunk: Sequence[AnyImage]) -> list[ImageBatch]:
            """Return a batch per modality. `indices` are positions in `chunk`."""
            groups: dict[Modality, dict[int, np.ndarray]] = {}
            for index, image in enumerate(chunk):
                pixels = _read_pixels(image, color_order)
                image_modality = detect_modality(pixels) if stated_modality is None else stated_modality
                groups.setdefault(image_modality, {})[index] = resize_image(pixels, *self.resize)
            return [ImageBatch(stack_images(list(group.values())), key, list(group)) for key, group in groups.items()]

        chunk_sizes: deque[int] = deque()

        def generate_batches() -> Iterator[ImageBatch]:
            for batches in prefetch(load_chunk, batched(images, self.batch_size, strict=False), workers=2):
                chunk_sizes.append(sum(len(batch.indices) for batch in batches))
                yield from batches

        rows: dict[int, np.ndarray] = {}
        with make_progress_bar("Embedding", total=length_hint(images) or None) as bar:
            for batch, features in self.extract_features(generate_batches()):
                rows.update(zip(batch.indices, features, strict=True))
                if len(rows) == chunk_sizes[0]:
                    yield np.stack([rows.pop(index) for index in range(chunk_sizes.popleft())])
                bar.update(len(features))

    def extract_features(
        self, batches: Iterable[ImageBatch], embed: Callable[[torch.Tensor, Modality], torch.Tensor] | None = None
    ) -> Iterator[tuple[ImageBatch, np.ndarray]]:
        """Yield each batch of resized images with its (n, width) float32 features. All extraction runs through here.

        `embed` is another method of the network, to use instead of `network.embed`.
        """
        function = embed or self.network.embed
        with handle_out_of_memory("Lower `test.batch_size`, or the loaded model's `batch_size`."):
            for batch, features in map_on_device(lambda *x: function(*x).float(), batches, self.device):
                if not np.isfinite(features).all():
                    raise UserError(
                        f"{self.path} gives features that are not finite: its weights are corrupt or diverged."
                    )
                yield batch, features


def _read_pixels(image: AnyImage, color_order: str | None) -> np.ndarray:
    if isinstance(image, str | OsPath):
        return read_image(image)
    if isinstance(image, np.ndarray | Image.Image):
        return as_rgb(image, color_order)
    raise UserError(f"An image is a path, a NumPy array or a PIL image, not a {type(image).__name__}.")


def load_model(
    checkpoint: PathLike, device: str | None = None, *, imports: Sequence[str] = (), bfloat16: bool = False
) -> Embedder:
    """Load a checkpoint for inference.

    Args:
        checkpoint: The file's path.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        imports: The modules that register any components of your own.
        bfloat16: Run the network in bfloat16, which is faster on supporting hardware and less exact.
    """
    import_components(imports)
    opened = Checkpoint.load(checkpoint)
    return Embedder(opened, opened.config, select_device(device), bfloat16)


def import_components(modules: Sequence[str]) -> None:
    import_modules({"imports": [modules] if isinstance(modules, str) else list(modules)}, Path.cwd())
