"""The training loop."""

import random
from collections.abc import Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from mmengine.runner import BaseLoop

from agfreid.config.building import make_unknown_key_error, validate_integer
from agfreid.datasets.batches import TrainLoader
from agfreid.engine.acceleration import EagerStep, Step, select_step
from agfreid.engine.loops.epoch_length import compute_epoch_length
from agfreid.models.losses import LossDict
from agfreid.registry import LOOPS
from agfreid.structures.batch import Batches
from agfreid.utils.device import configure_backends, handle_out_of_memory

if TYPE_CHECKING:
    from agfreid.engine.runner import ReIDRunner

OUT_OF_MEMORY_HINT = (
    "Set `model.backbone.recompute=4`, which costs time but changes no result, or lower `people`, `images` or `size` "
    "under `batches`, or `loader.cache_gb`."
)


class RandomStream(IntEnum):
    """Independent seeds for one iteration or epoch. The loader's is 0."""

    ITERATION = 1
    EPOCH_START = 2
    EPOCH_END = 3


@LOOPS.register_module()
class PhasedTrainLoop(BaseLoop):
    """Runs a method's phases in order. All randomness is a function of (seed, iteration, rank).

    Hooks are called in this order, and `batch_idx` counts iterations from the start of the run::

        before_train
            before_train_epoch
                before_train_iter, <phase>_step, after_train_iter
            after_train_epoch
            validation, every `val_interval` epochs and after the last
        after_train

    Args:
        phases: The epochs of each phase.
        epoch_length: See `compute_epoch_length`.
        val_interval: The epochs between validations, or None for no validation.
    """

    runner: ReIDRunner
    dataloader: TrainLoader

    def __init__(
        self,
        runner: ReIDRunner,
        dataloader: TrainLoader,
        phases: Mapping[str, int],
        epoch_length: int | Mapping[str, Any] | None,
        val_interval: int | None = None,
    ) -> None:
        super().__init__(runner, dataloader)
        model = runner.model
        if unknown_phases := phases.keys() - model.phases.keys():
            raise make_unknown_key_error("train_cfg.phases", min(unknown_phases), model.phases)
        self.phase_end_epochs: dict[str, int] = {}
        self.max_epochs = 0
        for phase in model.phases:
            validate_integer(f"train_cfg.phases.{phase}", phases.get(phase), minimum=0)
            self.max_epochs += phases[phase]
            self.phase_end_epochs[phase] = self.max_epochs
        validate_integer("the sum of train_cfg.phases", self.max_epochs)
        if val_interval is not None:
            validate_integer("train_cfg.val_interval", val_interval)
        dataloader.epoch_length = compute_epoch_length(epoch_length, dataloader, model.primary_batch)
        self.val_interval = val_interval
        self.val_begin = 1
        self.epoch = 0
        self.iter = 0
        self.stop_training = False
        self._steps: dict[str, Step] = {}  # of the current phase only, since a CUDA graph holds memory

    @property
    def max_iters(self) -> int:
        return self.max_epochs * len(self.dataloader)

    @property
    def phase(self) -> str:
        """The phase of the current epoch, or the last phase once training has ended."""
        return self.locate_epoch(self.epoch)[0]

    def locate_epoch(self, epoch: int) -> tuple[str, int]:
        """Return the phase of `epoch` and its index in that phase. Epochs past the end continue the last phase."""
        bounded_epoch = min(epoch, self.max_epochs - 1)
        start = max((end for end in self.phase_end_epochs.values() if end <= bounded_epoch), default=0)
        return next(phase for phase, end in self.phase_end_epochs.items() if bounded_epoch < end), epoch - start

    @property
    def phase_end(self) -> int:
        """The iteration count at which the current phase ends."""
        return self.phase_end_epochs[self.phase] * len(self.dataloader)

    def run(self) -> None:
        runner = self.runner
        runner.model.train()
        try:
            with (
                configure_backends(runner.device, training=True, deterministic=runner.deterministic),
                handle_out_of_memory(OUT_OF_MEMORY_HINT),
            ):
                for wrapper in runner.optim_wrapper.values():
                    wrapper.initialize_state()
                runner.call_hook("before_train")
                while self.epoch < self.max_epochs and not self.stop_training:
                    self.run_epoch()
                runner.call_hook("after_train")
        finally:
            self._steps.clear()

    def run_epoch(self) -> None:
        runner = self.runner
        self._seed_generators(self.epoch, RandomStream.EPOCH_START)
        runner.call_hook("before_train_epoch")
        runner.finish_resume()
        self._restore_train_mode()
        iterations = range(self.iter, (self.epoch + 1) * len(self.dataloader))
        if iterations and self.phase not in self._steps:
            self._steps.clear()
            self._steps[self.phase] = self._select_step()
        # Prefetching stops at the epoch's end, where a hook may relabel the samples.
        for batches in self.dataloader.iterate(iterations, runner.model.phases[self.phase]):
            self.run_iter(batches)
        self._seed_generators(self.epoch, RandomStream.EPOCH_END)
        runner.call_hook("after_train_epoch")
        self.epoch += 1
        if self.val_interval and (self.epoch % self.val_interval == 0 or self.epoch == self.max_epochs):
            runner.val_loop.run()

    def run_iter(self, batches: Batches) -> None:
        runner = self.runner
        self._seed_generators(self.iter, RandomStream.ITERATION)
        runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=batches)
        self._restore_train_mode()
        terms = self.run_step(batches)
        if runner.device.type == "cpu":  # on a GPU this would synchronize, so logging and saving check instead
            runner.optim_wrapper.monitor.check()
        runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=batches, outputs=terms)
        self.iter += 1

    def run_step(self, batches: Batches) -> LossDict:
        self.runner.optim_wrapper.begin_iteration(self.iter, flush=self.iter + 1 == self.phase_end)
        return self._steps[self.phase](self.dataloader.augment(batches))

    def _restore_train_mode(self) -> None:
        """Undo a hook's `model.eval()`. A submodule that a hook set to eval mode on its own stays so."""
        if not self.runner.model.training:
            self.runner.model.train()

    def _select_step(self) -> Step:
        runner = self.runner

        def load_batches(offset: int) -> Batches:
            self._seed_generators(self.iter + offset, RandomStream.ITERATION)
            return self.dataloader.augment(self.dataloader.load(self.iter + offset, runner.model.phases[self.phase]))

        eager = EagerStep(runner.model, runner.optim_wrapper, self.phase)
        return select_step(eager, runner.run_config, self.phase_end - self.iter, runner.hooks, load_batches)

    def _seed_generators(self, counter: int, stream: RandomStream) -> None:
        runner = self.runner
        seed = int(np.random.default_rng([runner.seed, counter, runner.rank, stream]).integers(2**32))
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` also records a stack trace per device type
        if runner.device.type == "cuda":
            torch.cuda.manual_seed(seed)
