"""Turning off a CPU's default activation checkpointing where memory allows."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from torch import Tensor, nn

from agfreid.engine.acceleration.steps import EagerStep
from agfreid.models.backbones.stages import BackbonePart
from agfreid.models.losses import LossDict
from agfreid.structures.batch import Batches
from agfreid.utils.memory import get_available_memory


class AdaptiveRecomputeStep:
    """Runs its first call with activation checkpointing, and the rest without it if that call showed that they fit.

    A CPU cannot simply try, as a GPU does: the system kills a process that runs out of memory.
    """

    def __init__(self, step: EagerStep) -> None:
        self.step = step
        self.parts = [m for m in step.model.modules() if isinstance(m, BackbonePart) and m.recompute_on == ("cpu",)]
        self.fits_in_memory: bool | None = None if self.parts else False

    def __call__(self, batches: Batches) -> LossDict:
        if self.fits_in_memory is None:
            with _record_output_sizes(self.step.model) as sizes:
                terms = self.step(batches)
            # Recomputed layers are counted twice, which leaves a margin for gradients and fragmentation.
            self.fits_in_memory = sum(sizes) * int(os.environ.get("LOCAL_WORLD_SIZE", 1)) < get_available_memory()
            return terms
        if not self.fits_in_memory:
            return self.step(batches)
        try:
            self._set_device_types(())
            return self.step(batches)
        finally:
            self._set_device_types(("cpu",))

    def _set_device_types(self, device_types: tuple[str, ...]) -> None:
        for part in self.parts:
            part.recompute_on = device_types


@contextmanager
def _record_output_sizes(model: nn.Module) -> Iterator[list[int]]:
    """Collect the bytes of each new tensor with a gradient that a leaf module of `model` returns."""
    sizes = []

    def record_size(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        if isinstance(output, Tensor) and output.requires_grad and not any(output is x for x in inputs):
            sizes.append(output.nbytes)

    with ExitStack() as stack:
        for module in model.modules():
            if not list(module.children()):
                stack.enter_context(module.register_forward_hook(record_size))
        yield sizes
