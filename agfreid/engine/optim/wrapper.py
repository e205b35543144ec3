"""The wrapper of one optimizer."""

from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import Tensor

FUSED_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


class SkippableOptimWrapper(OptimWrapper):
    """Accumulates, clips and applies gradients. A fused optimizer skips an update without reading the device."""

    def __init__(self, optimizer: torch.optim.Optimizer, **options: Any) -> None:
        super().__init__(optimizer, **options)
        self.parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self.accumulation_length: int = self._accumulative_counts
        self.accumulated_count = 0
        self.accumulated: dict[int, Tensor] = {}  # by index into `parameters`
        # With dampening, SGD's first step differs from a step on zero momentum.
        self.skips_on_device = type(optimizer) in FUSED_OPTIMIZERS and all(
            group["fused"] and not group.get("dampening") for group in optimizer.param_groups
        )

    def get_gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def initialize_state(self) -> None:
        """Allocate the optimizer's state through a skipped step, so that no later step allocates it."""
        if not self.skips_on_device:
            return
        for group in self.optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.requires_grad:
                    parameter.grad = torch.zeros_like(parameter)
                    if group.get("momentum"):  # SGD would leave this uninitialized if its first step were skipped
                        self.optimizer.state[parameter].setdefault("momentum_buffer", torch.zeros_like(parameter))
        self.optimizer.found_inf = torch.ones((), device=self.parameters[0].device)
        self.optimizer.step()
        self.zero_grad()

    def reset_state(self) -> None:
        """Discard the moments and step counts, as if the optimizer were new."""
        self.optimizer.state.clear()
        self.initialize_state()

    def apply_gradients(self, skip: Tensor, flush: bool) -> None:
        """Step unless the float scalar `skip` is 1, and clear the gradients. `flush` ends an accumulation early."""
        if self.accumulation_length == 1 or self._accumulate(skip, flush):
            if self.skips_on_device:
                self.optimizer.found_inf = skip
                self.step()
            elif not skip.item():
                self.step()
        self.zero_grad()

    def _accumulate(self, skip: Tensor, flush: bool) -> bool:
        """Add the gradients to the sums. If a step is due, replace them by the means and return True."""
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                gradient = torch.where(skip > 0, 0, parameter.grad)
                self.accumulated[index] = gradient.add_(self.accumulated.get(index, 0))
        self.accumulated_count += 1
        if self.accumulated_count < self.accumulation_length and not flush:
            return False
        for index, total in self.accumulated.items():
            # Fused optimizers need the parameter's own strides.
            self.parameters[index].grad = torch.empty_like(self.parameters[index]).copy_(total / self.accumulated_count)
        self.accumulated = {}
        self.accumulated_count = 0
        return True

    def _clip_grad(self) -> None:
        """Unlike mmengine's, this does not read the norm back for logging."""
        self.clip_func([p for p in self.parameters if p.grad is not None], **self.clip_grad_kwargs)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"accumulated": (self.accumulated_count, self.accumulated)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state_dict = dict(state_dict)
        self.accumulated_count, accumulated = state_dict.pop("accumulated", (0, {}))
        self.accumulated = {index: total.to(self.parameters[index].device) for index, total in accumulated.items()}
        super().load_state_dict(state_dict)
