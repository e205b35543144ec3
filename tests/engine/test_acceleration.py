"""Compilation and the self-check, on a CPU and with cheap backends."""

import pytest
import torch
from mmengine.hooks import Hook
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch._dynamo.utils import counters

from agfreid.engine.acceleration import recomputation, steps
from agfreid.engine.acceleration.cuda_graph import find_graph_obstacle
from agfreid.models.heads import BNNeckHead
from agfreid.registry import HEADS, LOSSES
from tests.engine.runners import PHASES, build_tiny_runner, flatten_weights
from tests.tiny import CONFIGS

SMALL_RESNET = {"model.backbone.num_stages": 2}
SMALL_AGW = SMALL_RESNET | {"model.backbone.depth": 18, "model.non_local": (), "model.two_stems": False}


@HEADS.register_module(force=True)
class MiscompiledHead(BNNeckHead):
    def __init__(self, channels, num_classes, fault, **options):
        super().__init__(channels, num_classes, **options)
        self.fault = fault

    def forward(self, maps):
        if torch.compiler.is_compiling():
            maps = maps * 3 if self.fault == "forward" else 2 * maps.detach() - maps
        return super().forward(maps)


@HEADS.register_module(force=True)
class CountingHead(BNNeckHead):
    call_count = 0

    def forward(self, maps):
        self.call_count += 1
        features, logits = super().forward(maps)
        return features, logits * (1 if self.call_count < 4 else 5)


@LOSSES.register_module(force=True)
class UndeclaredLoss(nn.Module):
    def forward(self, batch):
        return batch.features.mean()


@pytest.fixture(autouse=True)
def reset_compiler(monkeypatch):
    monkeypatch.setattr(steps, "BACKEND", "eager")
    torch.compiler.reset()
    counters.clear()


def train_weights(tmp_path, **options):
    runner = build_tiny_runner("agw", tmp_path, epoch_length=6, **SMALL_AGW | options)
    runner.train_loop.run()
    return flatten_weights(runner)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] if name in ("adca", "pgm") else [])
        for name in CONFIGS
        if name not in ("jsia", "caj")
    ],
)
def test_no_graph_break_and_no_recompilation(name, tmp_path, monkeypatch):
    """A method's phases share the compiler's cache, as they do in training."""
    executed_graphs = set()

    def compile_graph(graph, inputs):
        def run_graph(*arguments):
            executed_graphs.add(graph)
            return graph(*arguments)

        return run_graph

    monkeypatch.setattr(steps, "BACKEND", compile_graph)
    for phase in [phase for method, phase in PHASES if method == name]:
        executed_graphs.clear()
        runner = build_tiny_runner(name, tmp_path / phase, phase=phase)
        step = steps.CompiledStep(steps.EagerStep(runner.model.train(), runner.optim_wrapper, phase))
        loader = runner.train_dataloader
        for iteration in range(3):
            step(loader.augment(loader.load(iteration, runner.model.phases[phase])))
            step.stance = "fail_on_recompile"
        assert not counters["graph_break"], phase
        assert len(executed_graphs) >= 2, phase


def test_repeated_blocks_compile_once(tmp_path, monkeypatch):
    backend = CompileCounterWithBackend("eager")
    monkeypatch.setattr(steps, "BACKEND", backend)
    train_weights(tmp_path, compile=True, **{"model.backbone.depth": 50})
    assert backend.frame_count == 1 + 2 * 2 + 1  # the stem, two kinds of block in each stage, and the head


def test_self_check_leaves_no_trace(tmp_path, capsys):
    assert torch.equal(train_weights(tmp_path, compile=True), train_weights(tmp_path, compile=False))
    assert "using torch.compile, verified" in capsys.readouterr().err


@pytest.mark.parametrize(("fault", "cause"), [("forward", "the loss 'triplet'"), ("backward", "the update of")])
def test_mismatch_falls_back_to_eager(fault, cause, tmp_path, capsys):
    options = {"model.head.type": "MiscompiledHead", "model.head.fault": fault}
    assert torch.equal(train_weights(tmp_path, compile=True, **options), train_weights(tmp_path, **options))
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "not using" in line]
    assert f"torch.compile: MismatchError: {cause}" in line


def test_compiler_failure_falls_back_to_eager(tmp_path, capsys, monkeypatch):
    def compile_graph(graph, inputs):
        raise FileNotFoundError("no C compiler")

    monkeypatch.setattr(steps, "BACKEND", compile_graph)
    assert torch.equal(train_weights(tmp_path, compile=True), train_weights(tmp_path))
    assert "not using torch.compile" in capsys.readouterr().err


@pytest.mark.parametrize("optimizer", [{"type": "SGD", "lr": 0.01}, {"type": "RMSprop", "lr": 1e-4}])
def test_python_state_is_neither_frozen_nor_advanced_by_the_check(optimizer, tmp_path):
    options = {"model.head.type": "CountingHead", "optim_wrapper.head.optimizer": optimizer}
    assert torch.equal(train_weights(tmp_path, compile=True, **options), train_weights(tmp_path, **options))


def test_auto_does_not_compile_on_a_cpu(tmp_path):
    train_weights(tmp_path)
    assert not counters["stats"]


def test_cpu_recomputes_after_the_first_step_only_if_memory_is_short(tmp_path, monkeypatch):
    def train_with_memory(byte_count):
        monkeypatch.setattr(recomputation, "get_available_memory", lambda: byte_count)
        runner = build_tiny_runner("agw", tmp_path, epoch_length=3, **SMALL_AGW, **{"model.backbone.recompute": None})
        calls = []
        runner.model.backbone.stages[0][0].conv1.register_forward_hook(lambda *arguments: calls.append(runner.iter))
        runner.train_loop.run()
        return calls, flatten_weights(runner)

    ample_calls, ample_weights = train_with_memory(10**9)
    short_calls, short_weights = train_with_memory(10**5)
    assert ample_calls == [0, 0, 1, 2]
    assert short_calls == [0, 0, 1, 1, 2, 2]
    assert torch.equal(ample_weights, short_weights)


def test_only_declared_components_can_be_replayed(tmp_path):
    class UserHook(Hook):
        pass

    runner = build_tiny_runner("agw", tmp_path, **{"model.losses.extra": {"type": "UndeclaredLoss"}})

    def find_obstacle():
        return find_graph_obstacle([*runner.model.modules(), *runner.hooks], runner.optim_wrapper)

    assert "UndeclaredLoss does not declare" in find_obstacle()
    runner.model.losses["extra"].supports_cuda_graphs = True
    assert find_obstacle() is None
    runner.register_hook(UserHook())
    assert "UserHook does not declare" in find_obstacle()
