"""Selecting the fastest step that passes the self-check."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from agfreid.engine.acceleration.cuda_graph import GraphStep, find_graph_obstacle
from agfreid.engine.acceleration.recomputation import AdaptiveRecomputeStep
from agfreid.engine.acceleration.self_check import SelfCheck
from agfreid.engine.acceleration.steps import CompiledStep, EagerStep, Step
from agfreid.structures.batch import Batches
from agfreid.utils.log import log

COMPILE = "torch.compile"
GRAPHS = "CUDA graphs"
# The iterations that a phase must have left for "auto" to repay the setup.
MIN_ITERATIONS = {COMPILE: 4000, GRAPHS: 200}


def select_step(
    eager: EagerStep,
    cfg: Mapping[str, Any],
    iteration_count: int,
    hooks: Iterable[object],
    load_batches: Callable[[int], Batches],
) -> Step:
    """Return the step to train a phase with. The model and the optimizers end in the state that they began in.

    Args:
        eager: The reference step, and the result if nothing faster works.
        cfg: The config, for `compile` and `cuda_graphs`.
        iteration_count: The iterations left in the phase.
        hooks: The runner's hooks, which could change the model between two replays.
        load_batches: See `SelfCheck`.
    """
    features = _select_features(eager, cfg, iteration_count, hooks)
    if not features:
        return AdaptiveRecomputeStep(eager) if next(eager.model.parameters()).is_cpu else eager
    log.info(f"Phase {eager.phase}: preparing {' and '.join(features)}")
    try:
        check = SelfCheck(eager, load_batches)
    except Exception as error:  # a user's module can hold anything
        _log_fallback(eager, features, error)
        return eager
    try:
        return _try_candidates(check, features)
    finally:
        check.restore()


def _select_features(
    eager: EagerStep, cfg: Mapping[str, Any], iteration_count: int, hooks: Iterable[object]
) -> list[str]:
    on_gpu = next(eager.model.parameters()).is_cuda
    enabled = {feature: on_gpu and iteration_count >= minimum for feature, minimum in MIN_ITERATIONS.items()}
    enabled[COMPILE] &= not cfg["randomness"]["deterministic"]  # the compiler selects its kernels by timing
    for feature, key in ((COMPILE, "compile"), (GRAPHS, "cuda_graphs")):
        if cfg[key] != "auto":
            enabled[feature] = cfg[key]
    if enabled[GRAPHS]:
        components = [*eager.model.modules(), *hooks]
        if obstacle := find_graph_obstacle(components, eager.optimizers) if on_gpu else "the device is not a GPU":
            log.info(f"Phase {eager.phase}: not using {GRAPHS}: {obstacle}")
            enabled[GRAPHS] = False
    return [feature for feature, is_enabled in enabled.items() if is_enabled]


def _try_candidates(check: SelfCheck, features: list[str]) -> Step:
    eager = check.eager
    try:
        check.record_reference()
    except Exception as error:  # training itself reports it, if it recurs
        _log_fallback(eager, features, error)
        return eager
    candidates = [features, *([feature] for feature in features)] if len(features) > 1 else [features]
    for candidate in candidates:
        try:
            step = _build_step(check, candidate)
            check.verify(step)
        except Exception as error:  # compilers and drivers raise many types
            _log_fallback(eager, candidate, error)
            step = eager  # releases the graph's memory
        else:
            log.info(f"Phase {eager.phase}: using {' and '.join(candidate)}, verified against eager execution")
            return step
    return eager


def _build_step(check: SelfCheck, features: list[str]) -> Step:
    check.restore()
    torch.cuda.empty_cache()
    step: Step = CompiledStep(check.eager) if COMPILE in features else check.eager
    with check.isolate_optimizers():
        if GRAPHS in features:
            return GraphStep(step, check.eager.optimizers, check.load_batches(0))
        step(check.load_batches(0))  # compiles, so that the check sees the step as it runs from then on
    return step


def _log_fallback(eager: EagerStep, features: list[str], error: Exception) -> None:
    reason = str(error).strip().partition("\n")[0]
    log.info(f"Phase {eager.phase}: not using {' with '.join(features)}: {type(error).__name__}: {reason}")
