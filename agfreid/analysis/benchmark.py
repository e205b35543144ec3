"""The time and peak memory of the shipped configs' real steps, on noise."""

import math
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from mmengine.hooks import Hook

from agfreid.checkpoint.format import Checkpoint
from agfreid.clustering.synthetic import generate_clustered_features
from agfreid.config import ConfigDict, Options, load_config, parse_options
from agfreid.config.building import build, get_parameters, get_registered_types, make_unknown_name_error
from agfreid.config.paths import SHIPPED_CONFIG_DIRECTORY
from agfreid.datasets.cache import ImageCache, parse_resize
from agfreid.datasets.evaluation_loader import ImageBatch
from agfreid.engine.inference import Embedder
from agfreid.engine.runner import ReIDRunner
from agfreid.evaluation.protocols import make_protocol
from agfreid.evaluation.reranking import build_reranker
from agfreid.evaluation.scoring import compute_scores
from agfreid.evaluation.synthetic import generate_sysu_sized_features
from agfreid.models.methods import ClusterContrast
from agfreid.registry import BACKBONES, CLUSTERERS, MODELS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.utils.device import select_device
from agfreid.utils.errors import UserError
from agfreid.utils.process import configure_process

# The size of SYSU-MM01's training set. All samples share a few noise images.
IDENTITY_COUNT = 395
IMAGE_COUNTS = {Modality.VISIBLE: 22_258, Modality.INFRARED: 11_909}
NOISE_IMAGE_COUNT = 16
LOADER_BATCH_COUNT = 20
ITERATIONS_PER_REPEAT = {"cpu": 1, "cuda": 50}  # a GPU needs a full queue
Measurement = dict[str, float]


class Stopwatch:
    """Times consecutive laps and tracks peak memory. The first lap, which includes any compilation, is the warm-up."""

    def __init__(self, device: torch.device, repeats: int) -> None:
        self.device = device
        self.repeats = repeats
        self.laps: list[float] = []
        self.peak_resident = 0
        if device.type == "cpu":
            threading.Thread(target=self._sample_memory, daemon=True).start()
        self.start()

    def _sample_memory(self) -> None:
        process = psutil.Process()
        while True:
            self.peak_resident = max(self.peak_resident, process.memory_info().rss)
            time.sleep(0.01)

    def start(self) -> None:
        self.start_time = time.perf_counter()

    def finish_lap(self) -> bool:
        """Return whether all laps are done."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.laps.append(time.perf_counter() - self.start_time)
        if self.device.type == "cuda" and len(self.laps) == 1:  # cuDNN's kernel search takes whatever memory is free
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self.device)
        self.start()
        return len(self.laps) > self.repeats

    def time_function(self, function: Callable[[], object]) -> Measurement:
        self.start()
        function()
        while not self.finish_lap():
            function()
        return self.summarize()

    def summarize(self, iterations_per_lap: int = 1) -> Measurement:
        peak = torch.cuda.max_memory_reserved(self.device) if self.device.type == "cuda" else self.peak_resident
        seconds = statistics.median(self.laps[1:]) / iterations_per_lap
        return {"seconds": seconds, "peak_gb": peak / 1e9, "warmup_seconds": self.laps[0]}


class LapHook(Hook):
    """Makes each epoch one lap, and stops training after the last."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.stopwatch = stopwatch

    def before_train(self, runner: ReIDRunner) -> None:
        self.stopwatch.start()

    def after_train_epoch(self, runner: ReIDRunner) -> None:
        runner.train_loop.stop_training = self.stopwatch.finish_lap()


def build_noise_runner(cfg: ConfigDict, device: torch.device, work_dir: Path) -> ReIDRunner:
    samples = [
        Sample(str(index % NOISE_IMAGE_COUNT), str(index % IDENTITY_COUNT), index % IDENTITY_COUNT, 1, modality, index)
        for modality, count in IMAGE_COUNTS.items()
        for index in range(count)
    ]
    cache, rng = ImageCache(0, cfg["loader"]["workers"]), np.random.default_rng(0)
    for name, batch_cfg in cfg["batches"].items():
        resize = parse_resize(f"batches.{name}", batch_cfg)
        images = rng.integers(256, size=(NOISE_IMAGE_COUNT, *resize.size, 3), dtype=np.uint8)
        cache.images[resize] = {str(index): image for index, image in enumerate(images)}
    cfg = cfg | {
        "train_cfg": cfg["train_cfg"] | {"val_interval": None},
        "checkpoint": cfg["checkpoint"] | {"minutes": 0, "iterations": 0, "save_best": None},
        "log": cfg["log"] | {"pictures": 0},
    }
    runner = ReIDRunner(cfg, work_dir, device, samples, cache)
    if isinstance(runner.model, ClusterContrast):
        runner.train_dataloader.relabel([sample.person_id + IDENTITY_COUNT * sample.modality for sample in samples])
        _fill_memories(runner.model)
    return runner


def _fill_memories(model: ClusterContrast) -> None:
    """Give each identity a matched cluster in each modality, since only a real run clusters."""
    rows = torch.arange(len(Modality) * IDENTITY_COUNT)
    for memory in map(model.get_memory, model.phases):
        features = generate_clustered_features(len(rows), memory.features.shape[1])
        memory.set_clusters(features, rows // IDENTITY_COUNT, rows.roll(IDENTITY_COUNT))


def _time_phase(phase: str, part: str | None, cfg: ConfigDict, stopwatch: Stopwatch, work_dir: Path) -> Measurement:
    """Time `phase` through the training loop, or one `part` of AlignGAN's joint iteration."""
    runner = build_noise_runner(cfg, stopwatch.device, work_dir)
    loop, loader = runner.train_loop, runner.train_dataloader
    iteration_count = cfg["train_cfg"]["phases"][phase] * len(loader)
    # Short epochs, but the phase's real length, by which "auto" decides whether to compile.
    loader.epoch_length = ITERATIONS_PER_REPEAT[stopwatch.device.type]
    loop.max_epochs = max(math.ceil(iteration_count / len(loader)), stopwatch.repeats + 1)
    loop.phase_end_epochs = {phase: loop.max_epochs}
    model: Any = runner.model
    if part == "feature":
        model.joint_step = lambda optimizers, reid, gan: model.feature_step(optimizers, reid)
    if part == "pixel":
        model.joint_step = lambda optimizers, reid, gan: model.pixel_step(optimizers, gan, joint=True)
    model.init_weights()
    loader.cache_on_device(cfg["loader"]["device_cache_gb"] * 1e9)
    runner.register_hook(LapHook(stopwatch))
    runner.call_hook("before_run")
    with closing(runner.visualizer):
        loop.run()
    return stopwatch.summarize(len(loader)) | {"iterations": iteration_count}


def _time_loader(cfg: ConfigDict, stopwatch: Stopwatch, work_dir: Path) -> Measurement:
    loader = build_noise_runner(cfg, stopwatch.device, work_dir).train_dataloader

    def load_batches() -> None:
        for batches in loader.iterate(range(LOADER_BATCH_COUNT), ["reid"]):
            loader.augment(batches)

    return stopwatch.time_function(load_batches)


def _time_extraction(image_count: int, cfg: ConfigDict, stopwatch: Stopwatch, work_dir: Path) -> Measurement:
    state_dict = build(MODELS, "model", cfg["model"], num_classes=IDENTITY_COUNT).state_dict()
    checkpoint = Checkpoint(work_dir, cfg, state_dict, IDENTITY_COUNT, [], {})
    model = Embedder(checkpoint, cfg, stopwatch.device, cfg["test"]["precision"] == "bfloat16")
    state_dict.clear()
    images = torch.randint(256, (image_count, *model.size, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
    batches = [ImageBatch(chunk, Modality.VISIBLE) for chunk in images.split(model.batch_size)]
    return stopwatch.time_function(lambda: list(model.extract_features(batches)))


def _time_evaluation(cfg: ConfigDict, stopwatch: Stopwatch, work_dir: Path) -> Measurement:
    features, splits = generate_sysu_sized_features(work_dir)
    reranker = build_reranker(cfg["evaluator"].get("rerank", False), len(features.features))
    return stopwatch.time_function(
        lambda: compute_scores(features, make_protocol("sysu-official", features.labels, splits), reranker)
    )


def _time_clustering(
    image_count: int, width: int, cfg: ConfigDict, stopwatch: Stopwatch, work_dir: Path
) -> Measurement:
    clusterer = build(CLUSTERERS, "model.clusterer", cfg["model"]["clusterer"])
    features = generate_clustered_features(image_count, width).to(stopwatch.device)
    return stopwatch.time_function(lambda: clusterer(features, torch.arange(image_count)))


CASES: dict[str, tuple[str, Callable[..., Measurement]]] = {
    "jsia_warmup_step": ("jsia_r50_sysu", partial(_time_phase, "warmup", None)),
    "jsia_joint_step": ("jsia_r50_sysu", partial(_time_phase, "joint", None)),
    "agf_warmup_step": ("agf_se50_sysu", partial(_time_phase, "warmup", None)),
    "agf_joint_step": ("agf_se50_sysu", partial(_time_phase, "joint", None)),
    "aligngan_feature_warmup_step": ("aligngan_r50_sysu", partial(_time_phase, "feature_warmup", None)),
    "aligngan_pixel_warmup_step": ("aligngan_r50_sysu", partial(_time_phase, "pixel_warmup", None)),
    "aligngan_joint_step": ("aligngan_r50_sysu", partial(_time_phase, "joint", None)),
    "aligngan_feature_step": ("aligngan_r50_sysu", partial(_time_phase, "joint", "feature")),
    "aligngan_pixel_step": ("aligngan_r50_sysu", partial(_time_phase, "joint", "pixel")),
    "agw_step": ("agw_r50_sysu", partial(_time_phase, "identity", None)),
    "caj_step": ("caj_r50_sysu", partial(_time_phase, "identity", None)),
    "deen_step": ("deen_r50_sysu", partial(_time_phase, "identity", None)),
    "dns_step": ("dns_r50_sysu", partial(_time_phase, "identity", None)),
    "saai_step": ("saai_r50_sysu", partial(_time_phase, "identity", None)),
    "pmt_gray_step": ("pmt_vit_sysu", partial(_time_phase, "gray", None)),
    "pmt_color_step": ("pmt_vit_sysu", partial(_time_phase, "color", None)),
    "vit_step": ("vit_base_sysu", partial(_time_phase, "identity", None)),
    "vit_quick_step": ("vit_quick_sysu", partial(_time_phase, "identity", None)),
    "adca_step": ("adca_r50_sysu", partial(_time_phase, "cross", None)),
    "pgm_step": ("pgm_r50_sysu", partial(_time_phase, "cross", None)),
    "vit_quick_unlabeled_step": ("vit_quick_unlabeled", partial(_time_phase, "cross", None)),
    "pgm_cluster": ("pgm_r50_sysu", partial(_time_clustering, 35_000, 2048)),
    "vit_quick_unlabeled_cluster": ("vit_quick_unlabeled", partial(_time_clustering, 35_000, 512)),
    "jsia_extract": ("jsia_r50_sysu", partial(_time_extraction, 128)),
    "agw_extract": ("agw_r50_sysu", partial(_time_extraction, 64)),
    "caj_loader": ("caj_r50_sysu", _time_loader),
    "sysu_evaluate": ("agf_se50_sysu", _time_evaluation),
}


def benchmark(
    cases: Sequence[str], *, repeats: int = 3, device: str | None = None, options: Options = ()
) -> Iterator[tuple[str, Measurement]]:
    """Yield each case's name and measurement.

    Args:
        cases: Keys of CASES, or configs. A config yields every phase of every stage, and then its projected `hours`
            on a training set of SYSU-MM01's size.
        repeats: The timed laps after the warm-up.
        device: "cpu", "cuda" or "cuda:N".
        options: Config overrides.
    """
    configs = {path.stem for path in SHIPPED_CONFIG_DIRECTORY.glob("[!_]*/*.py")}
    for case in cases:
        if case not in CASES and case not in configs and not Path(case).is_file():
            raise make_unknown_name_error("case", case, CASES)
    if repeats < 1:
        raise UserError(f"--repeats must be at least 1; got {repeats}.")
    measure = partial(_measure_in_subprocess, parse_options(options), repeats, device)
    for case in cases:
        if case in CASES:
            result = measure(*CASES[case], False)
            result.pop("iterations", None)
            yield case, result
            continue
        cfg, total_hours = load_config(case, options), 0.0
        for prefix, stage_cfg in (("translator.", cfg["translator"] or {}), ("", cfg)):
            for phase, epoch_count in stage_cfg.get("train_cfg", {}).get("phases", {}).items():
                if epoch_count:
                    result = measure(case, partial(_time_phase, phase, None), bool(prefix))
                    result["hours"] = (result["seconds"] * result["iterations"] + result["warmup_seconds"]) / 3600
                    total_hours += result["hours"]
                    yield f"{case}/{prefix}{phase}", result
        yield case, {"hours": total_hours}


def _measure_in_subprocess(*arguments: Any) -> Measurement:
    """A process of its own gives each case its own peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=configure_process) as pool:
        return pool.submit(_measure, *arguments).result()


def _measure(
    options: dict[str, Any],
    repeats: int,
    device_name: str | None,
    config: str,
    time_case: Callable[..., Measurement],
    is_translator: bool,
) -> Measurement:
    sys.stdout = sys.stderr  # the caller's stdout may be reserved for JSON
    cfg = load_config(config, options)
    cfg = cfg["translator"] if is_translator else cfg
    backbone_cfg = cfg["model"].get("backbone", {})
    backbone_class = get_registered_types(BACKBONES).get(str(backbone_cfg.get("type")), object)
    if "pretrained" in get_parameters(backbone_class) and "model.backbone.pretrained" not in options:
        backbone_cfg["pretrained"] = None
    with tempfile.TemporaryDirectory() as temp_directory:
        return time_case(cfg, Stopwatch(select_device(device_name), repeats), Path(temp_directory))
