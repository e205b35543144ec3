"""The base class of every method."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from agfreid.config.building import build
from agfreid.models.backbones import Backbone
from agfreid.models.compile_regions import CompileRegions
from agfreid.models.heads import Head, compute_test_features, run_head
from agfreid.models.losses import Embeddings, LossDict, Losses, attach_outputs
from agfreid.registry import BACKBONES, HEADS
from agfreid.structures.batch import Batch, Batches, Targets
from agfreid.structures.modality import Modality

Config = Mapping[str, Any]


class Optimizers(Protocol):
    """What a training step needs of the engine's optimizers."""

    def get_loss_scale(self) -> Tensor | None: ...

    def update(self, terms: LossDict) -> None: ...

    def gather(self, rows: Tensor) -> Tensor: ...


class TranslatorSpec(NamedTuple):
    """Where a method keeps its visible-to-infrared generator, which maps images in [-1, 1] to images in [-1, 1].

    Attributes:
        module: The generator's dotted name in the method.
        config_key: The key under `model` that builds it from the GENERATORS registry.
        batch: The key under `batches` whose image size it is trained on.
    """

    module: str
    config_key: str
    batch: str


@contextmanager
def freeze_parameters(*networks: nn.Module) -> Iterator[None]:
    """Within this context, forward passes propagate gradients to their inputs but not to the networks' parameters."""
    parameters = [parameter for network in networks for parameter in network.parameters() if parameter.requires_grad]
    for parameter in parameters:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


class Method(nn.Module):
    """A model together with its training procedure. It is built with `num_classes`.

    In each iteration the loop calls `<phase>_step(optimizers, **batches)`, which must:

    1. compute its loss terms,
    2. call `self.backward` for each objective,
    3. call `self.update(optimizers, terms)`, and
    4. return the unweighted terms.

    For testing, a subclass implements `feature_map`.

    Attributes:
        phases: The phases in order, each with the names of the batches that it draws.
        unpaired_batches: The batches whose modalities may hold different identities.
        primary_batch: The batch whose size defines an epoch when `train_cfg.epoch_length` is not a number.
        visualization_batch: The batch passed to `pictures`.
        identity_modules: The submodules that depend on the training identities, which fine-tuning resets.
        translator_spec: Set by a method that can be another run's `translator`.
        similarity: "cosine" or "dot", for a features file.
        mirror: Whether a test feature is the mean over an image and its horizontal flip.
        autocast_dtype: The dtype that the networks run in, or None for float32. The engine sets it.
    """

    phases: ClassVar[dict[str, tuple[str, ...]]]
    unpaired_batches: ClassVar[tuple[str, ...]] = ()
    primary_batch: ClassVar[str] = "reid"
    visualization_batch: ClassVar[str] = "gan"
    identity_modules: ClassVar[tuple[str, ...]] = ("head.classifier", "losses")
    translator_spec: ClassVar[TranslatorSpec | None] = None
    similarity: ClassVar[str] = "cosine"
    backbone: Backbone
    head: Head
    losses: Losses
    mirror = False
    autocast_dtype: torch.dtype | None = None
    _loss_scale: Tensor | None = None

    def build_backbone(self, cfg: Config) -> Backbone:
        return build(BACKBONES, "model.backbone", cfg)

    def build_head(self, cfg: Config, num_classes: int) -> Head:
        """Build `model.head` for the backbone's output."""
        return build(HEADS, "model.head", cfg, channels=self.backbone.channels[-1], num_classes=num_classes)

    def build_losses(self, key: str, cfg: Config, num_classes: int, names: tuple[str, ...] = ()) -> Losses:
        """Build the losses of `model.<key>`, offering each `num_classes` and the head's `feature_width`."""
        feature_width = getattr(self.head, "feature_width", self.backbone.channels[-1])
        return Losses(f"model.{key}", cfg, names, num_classes=num_classes, feature_width=feature_width)

    def init_weights(self) -> None:
        self.backbone.init_weights()

    def after_load_backbone(self) -> None:
        """Called when fine-tuning has loaded the backbone's weights, before it loads the other submodules."""

    def check_trainable(self) -> None:
        """Raise ValueError if a new run would ignore one of the constructor's arguments."""

    def check_size(self, batch: str, size: tuple[int, int]) -> None:
        """Raise ValueError if the named batch cannot have images of this (height, width)."""

    def get_compile_regions(self) -> CompileRegions:
        return self.children()

    def autocast(self, enabled: bool = True) -> AbstractContextManager:
        if self.autocast_dtype is None:
            return nullcontext()
        # A cache of cast weights would outlive an optimizer step.
        device_type = next(self.parameters()).device.type
        return torch.autocast(device_type, self.autocast_dtype, enabled, cache_enabled=False)

    def train_step(self, data: tuple[str, Batches], optim_wrapper: Optimizers) -> LossDict:
        """Run one iteration on `data`, a phase and its batches. Return the detached, unweighted loss terms."""
        phase, batches = data
        self._loss_scale = optim_wrapper.get_loss_scale()
        with self.autocast():
            terms = getattr(self, f"{phase}_step")(optim_wrapper, **batches)
        return {name: value.detach() for name, value in terms.items()}

    def backward(self, loss: Tensor, **options: Any) -> None:
        """Accumulate the gradients of `loss`, with loss scaling in float16. `options` go to `Tensor.backward`."""
        with self.autocast(enabled=False):
            (loss if self._loss_scale is None else loss * self._loss_scale).backward(**options)

    def update(self, optimizers: Optimizers, terms: LossDict) -> None:
        """Step every optimizer that has gradients and clear them. A non-finite term or gradient skips the step."""
        with self.autocast(enabled=False):
            optimizers.update(terms)

    def compute_embeddings(self, maps: Tensor, targets: Targets) -> Embeddings:
        """Run the head on (n, channels, h, w) maps with n rows of `targets`, and return the input of the losses.

        After its features and logits, a head may return a dict of extra outputs, which a loss reads with `get_output`.
        """
        outputs: tuple[Any, ...] = run_head(self.head, maps, targets)
        embeddings = Embeddings.from_head(outputs[:2], targets)
        return attach_outputs(embeddings, outputs[2]) if len(outputs) > 2 else embeddings

    def feature_map(self, images: Tensor, modality: Modality) -> Tensor:
        """Map (n, 3, height, width) RGB images, uint8 or floats in [0, 1], to (n, channels, h, w)."""
        raise NotImplementedError

    def describe(self, images: Tensor, modality: Modality) -> Tensor:
        """Return the head's (n, width) test features, not normalized."""
        return compute_test_features(self.head, self.feature_map(images, modality), modality)

    def extract_feat(
        self, images: Tensor, modality: Modality | str, stage: Literal["backbone", "neck"] = "neck"
    ) -> Tensor:
        """Return the backbone's (n, channels, h, w) map or the head's (n, width) features, not normalized."""
        extract = {"backbone": self.feature_map, "neck": self.describe}[stage]
        with self.autocast():
            return extract(images, Modality.parse(modality))

    def forward(self, images: Tensor, modality: Modality | str) -> Tensor:
        """Return the (n, width) test features of (n, 3, height, width) RGB images, uint8 or floats in [0, 1].

        The dot product of two features is their similarity, in [-1, 1].
        """
        return self.embed(images, Modality.parse(modality))

    def embed(self, images: Tensor, modality: Modality) -> Tensor:
        with self.autocast():
            return self._embed(images.contiguous(memory_format=torch.channels_last), modality)

    def _embed(self, images: Tensor, modality: Modality) -> Tensor:
        features = F.normalize(self.describe(images, modality))
        if self.mirror:
            features = F.normalize(features + F.normalize(self.describe(images.flip(3), modality)))
        return features

    def pictures(self, batch: Batch) -> list[Tensor]:
        """Return rows of real and generated images for the visualizer, each (n, 3, height, width) in [0, 1]."""
        return []

    def prepare_for_inference(self) -> None:
        """Fold batch norms into convolutions. Afterwards the method cannot be trained or saved."""
        for module in list(self.modules()):
            if fold_batch_norm := getattr(module, "fold_batch_norm", None):
                fold_batch_norm()
        self.eval().requires_grad_(False)
