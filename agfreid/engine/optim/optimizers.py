"""The optimizers of one method."""

from collections.abc import Mapping

import torch
from mmengine.dist import all_gather, all_reduce, all_reduce_params, get_world_size
from mmengine.optim import OptimWrapperDict
from torch import Tensor, nn

from agfreid.engine.optim.loss_scaler import LossScaler
from agfreid.engine.optim.monitor import NonFiniteMonitor
from agfreid.engine.optim.wrapper import SkippableOptimWrapper


class MethodOptimizers(OptimWrapperDict):
    """Averages gradients over processes here, because DDP cannot follow a GAN's several backward passes."""

    def __init__(self, wrappers: Mapping[str, SkippableOptimWrapper], device: torch.device, scale_loss: bool) -> None:
        super().__init__(**wrappers)
        self.monitor = NonFiniteMonitor(device)
        self.scaler = LossScaler(device) if scale_loss else None
        self.is_distributed = get_world_size() > 1
        self.flush = False

    def get_loss_scale(self) -> Tensor | None:
        return self.scaler.scale if self.scaler else None

    def get_scaler_state(self) -> list[Tensor]:
        return [self.scaler.scale, self.scaler.finite_count] if self.scaler else []

    def begin_iteration(self, iteration: int, flush: bool = False) -> None:
        """Set the iteration that errors name. With `flush`, its updates end any gradient accumulation."""
        self.monitor.iteration.fill_(iteration)
        self.flush = flush

    def gather(self, rows: Tensor) -> Tensor:
        """Concatenate the equally shaped `rows` of all processes, in rank order and without gradients."""
        return torch.cat(all_gather(rows)) if self.is_distributed else rows

    def update(self, terms: Mapping[str, Tensor]) -> None:
        """Step every optimizer that has gradients and clear them. A non-finite term or gradient skips the step."""
        gradients = {name: tensors for name, wrapper in self.items() if (tensors := wrapper.get_gradients())}
        all_gradients = [gradient for tensors in gradients.values() for gradient in tensors]
        if self.is_distributed:
            all_reduce_params(all_gradients, op="mean")
        if self.scaler and all_gradients:
            torch._foreach_div_(all_gradients, self.scaler.scale)

        norms = [nn.utils.get_total_norm(tensors) for tensors in gradients.values()]
        values = torch.stack([value.detach().float() for value in (*terms.values(), *norms)])
        if self.is_distributed:
            all_reduce(values)  # so that all processes skip together
        is_invalid = ~values.isfinite()
        skip = is_invalid.any()
        if self.scaler:
            is_invalid[len(terms) :] &= self.scaler.is_at_minimum()  # until then an overflow only lowers the scale
            self.scaler.update(skip)
        names = (*(f"the loss '{name}'" for name in terms), *(f"the gradient of '{name}'" for name in gradients))
        skip = (skip | self.monitor.record(names, is_invalid)).float()
        for name in gradients:
            self[name].apply_gradients(skip, self.flush)
