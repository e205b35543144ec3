"""An iteration never waits for the device.

The `meta` device stands in for a GPU: its tensors have no values, so reading one raises, in backward passes too.
"""

import sys
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from agfreid.engine.optim.monitor import NonFiniteMonitor
from agfreid.utils.errors import UserError
from tests.engine.runners import PHASES, build_tiny_runner

aten = torch.ops.aten
FUSED_UPDATES = (aten._fused_sgd_, aten._fused_adam_, aten._fused_adamw_)


class ForbidHostTransfers(TorchDispatchMode):
    """Raises on an operator that mixes devices, and on a blocking copy to or from the device."""

    def __init__(self):
        super().__init__()
        self.is_enforced = False
        self.update_count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device.type for tensor in tensors if tensor.ndim or not tensor.is_cpu}
        if operator is aten._to_copy.default and not kwargs.get("non_blocking"):
            devices |= {args[0].device.type, kwargs.get("device", args[0].device).type}
        assert not self.is_enforced or len(devices) <= 1, f"{operator} mixes {devices}"
        if operator.overloadpacket in FUSED_UPDATES:  # they have no meta kernels
            assert kwargs["found_inf"].is_meta
            self.update_count += self.is_enforced
            return None
        return operator(*args, **kwargs)


@contextmanager
def forbid_host_transfers(monkeypatch):
    for module in ("adam", "sgd"):
        monkeypatch.setitem(
            vars(sys.modules[f"torch.optim.{module}"]), "_device_dtype_check_for_fused", lambda *_, **__: None
        )
    with ForbidHostTransfers() as mode:
        yield mode


def count_updates_without_transfers(runner, monkeypatch):
    """Run the real loop, with its default hooks, and enforce the rule in an iteration that does not log."""
    loop = runner.train_loop
    run_iter = loop.run_iter
    with forbid_host_transfers(monkeypatch) as mode:

        def run_checked_iter(batches):
            mode.is_enforced = loop.iter == 2
            run_iter(batches)
            if mode.is_enforced:
                raise SystemExit

        loop.iter = 1  # the first iteration logs
        monkeypatch.setattr(loop, "run_iter", run_checked_iter)
        with pytest.raises(SystemExit):
            loop.run()
    return mode.update_count


@pytest.mark.parametrize(("name", "phase"), PHASES)
def test_iteration_has_no_host_transfer(name, phase, tmp_path, monkeypatch):
    runner = build_tiny_runner(name, tmp_path, "meta", phase, epoch_length=4, **{"log.seconds": 1e9})
    assert count_updates_without_transfers(runner, monkeypatch) >= min(2, len(runner.optim_wrapper))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda images: images if images.sum() > 0 else -images, "item"),
        (lambda images: images * torch.rand(len(images), 1, 1, 1).to(images.device), "mixes"),
        (lambda images: images[torch.arange(len(images))], "mixes"),
    ],
)
def test_check_detects_host_transfers(transform, message, tmp_path, monkeypatch):
    runner = build_tiny_runner("agw", tmp_path, "meta", epoch_length=4, **{"log.seconds": 1e9})
    runner.train_dataloader.streams["reid"].views[0][0].append(transform)
    with pytest.raises((AssertionError, RuntimeError), match=message):
        count_updates_without_transfers(runner, monkeypatch)


def test_monitor_reports_the_first_failure_and_keeps_skipping():
    monitor, skips = NonFiniteMonitor(torch.device("cpu")), []
    for iteration, flags in enumerate([[False, False], [False, True], [True, False], [False, False]]):
        monitor.iteration.fill_(iteration)
        monitor.record(("the loss 'other'",), torch.tensor([False]))
        skips.append(monitor.record(("the loss 'a'", "the loss 'b'"), torch.tensor(flags)).item())
    assert skips == [False, True, True, True]
    with pytest.raises(UserError, match="iteration 2: the loss 'b' is not finite"):
        monitor.check()
