"""The Runner of one training stage."""

import copy
import importlib.util
import itertools
import json
import os
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from multiprocessing import get_start_method
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.hooks import EarlyStoppingHook, ParamSchedulerHook, ProfilerHook
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer

from agfreid.checkpoint.fingerprint import check_same_network
from agfreid.checkpoint.format import Checkpoint
from agfreid.config import ConfigDict, load_config, resolve_config
from agfreid.config.building import build, call_with_config, make_unknown_key_error
from agfreid.datasets.batches import TrainLoader
from agfreid.datasets.cache import ImageCache
from agfreid.datasets.layouts import Layout
from agfreid.engine.fine_tuning import load_for_fine_tuning
from agfreid.engine.hooks import AtomicCheckpointHook, ProgressLoggerHook, VisualizationHook
from agfreid.engine.hooks.custom import build_custom_hooks, validate_score_key
from agfreid.engine.hooks.pseudo_labels import PseudoLabelHook
from agfreid.engine.inference import Embedder
from agfreid.engine.loops import PhasedTrainLoop, ReIDTestLoop, ReIDValLoop
from agfreid.engine.optim import MethodOptimizers, build_optimizers
from agfreid.engine.pipeline import TrainingPipeline
from agfreid.engine.provenance import Provenance
from agfreid.engine.pseudo_labels import hide_identities, select_training_samples, sort_by_content
from agfreid.engine.training_state import get_training_state, load_training_state
from agfreid.engine.work_dir import WorkDirectory
from agfreid.models.building import build_method
from agfreid.models.methods import ClusterContrast, Method
from agfreid.models.weights import load_state_dict_strict
from agfreid.registry import DATASETS, LOOPS
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.structures.scores import Scores
from agfreid.utils.device import select_autocast_dtype
from agfreid.utils.distributed import broadcast_state_dict, init_distributed, run_on_main_process
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, check_outside_directory, write_text
from agfreid.utils.log import log
from agfreid.utils.memory import get_available_memory

# mmengine imports these only at a backend's first use.
BACKEND_PACKAGES = ("wandb", "mlflow", "clearml", "neptune", "dvclive", "aim")

_runner_numbers = itertools.count()

# A phase leaves some optimizers idle while all schedulers advance.
warnings.filterwarnings("ignore", r"Detected call of `scheduler.step\(\)` before `optimizer.step\(\)`")


class ReIDRunner(Runner):
    """mmengine's Runner for one stage: a config's method, or its translator. Create one with `from_cfg`.

    The constructor builds every component, so that a mistake in any of them fails early, and writes nothing.

    Attributes:
        run_config: The resolved config as plain data. `cfg` is a copy as an `mmengine.Config`.
        directory: The stage's files.
        is_training: True during the training loop, including its validations.
    """

    model: Method
    optim_wrapper: MethodOptimizers
    train_loop: PhasedTrainLoop
    train_dataloader: TrainLoader

    def __init__(
        self,
        cfg: ConfigDict,
        work_dir: PathLike,
        device: torch.device,
        samples: Sequence[Sample],
        cache: ImageCache,
        layout: Layout | None = None,
        title: str | None = None,
    ) -> None:
        self.run_config = cfg
        self.directory = WorkDirectory(Path(work_dir))
        self.device = device
        self.samples = samples
        fake_count = sum(s.modality == Modality.VISIBLE for s in samples) if cfg["translator"] else 0
        self.num_samples = len(samples) + fake_count
        self.cache = cache
        self.layout = layout
        self.title = title or str(cfg["model"].get("type"))
        self.provenance = Provenance()
        self.is_training = False
        self._has_started = False
        self._is_resume_pending = False
        cfg = copy.deepcopy(cfg)  # mmengine modifies the dicts that it is given
        with tempfile.TemporaryDirectory() as temp_directory:  # the base class creates its directories
            super().__init__(
                cfg["model"],
                temp_directory,
                randomness={"seed": cfg["randomness"]["seed"]},
                visualizer=cfg["visualizer"],
                default_scope=None,  # optimizers, schedulers and layers come from mmengine's own registries
                log_level="WARNING",
                env_cfg=dict(mp_cfg=dict(mp_start_method=get_start_method(allow_none=True))),
                experiment_name=f"agfreid{next(_runner_numbers)}",  # runners of one name share their state
            )
        self._initial_rng_state = torch.get_rng_state()
        self._work_dir = self._log_dir = os.path.abspath(work_dir)
        self._deterministic = cfg["randomness"]["deterministic"]
        self.logger = log
        self.cfg = Config(cfg)
        loop_cfg = {"type": "PhasedTrainLoop"} | cfg["train_cfg"]
        self._train_loop = build(LOOPS, "train_cfg", loop_cfg, runner=self, dataloader=self.build_train_loader())
        self.optim_wrapper = build_optimizers(self.model, cfg["optim_wrapper"])
        self.param_schedulers = call_with_config(
            self.build_param_scheduler, "param_scheduler", {"scheduler": cfg["param_scheduler"]}
        )
        self._register_configured_hooks(cfg)
        self._validate_validation_settings()

    @classmethod
    def from_cfg(
        cls,
        cfg: Config | Mapping[str, Any] | PathLike,
        *,
        work_dir: PathLike | None = None,
        device: str | torch.device | None = None,
    ) -> ReIDRunner:
        """Build a runner, and join the other processes of a distributed job.

        Args:
            cfg: A config from `Config.fromfile` or `agfreid.config.load_config`, or a config's path or name.
            work_dir: Overrides `cfg.work_dir`, whose default is work_dirs/<the config's file name>.
            device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        """
        path = cfg if isinstance(cfg, str | os.PathLike) else None
        resolved = load_config(path) if path else resolve_config(cfg)
        default_name = Path(path or getattr(cfg, "filename", None) or str(resolved["model"].get("type"))).stem
        work_dir = Path(work_dir or resolved["work_dir"] or Path("work_dirs", default_name))
        selected_device = init_distributed(device)
        layout = build(DATASETS, "dataset", resolved["dataset"])
        check_outside_directory(work_dir, layout.root)
        memory_share = get_available_memory() / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        cache = ImageCache(min(resolved["loader"]["cache_gb"] * 1e9, memory_share), resolved["loader"]["workers"])
        return cls(resolved, work_dir, selected_device, select_training_samples(resolved, layout), cache, layout)

    def train(self, resume: bool = False, overwrite: bool = False) -> Method:
        """Train the config's translator, if it has one, and then its method. Return the model of `final.pth`.

        Args:
            resume: Continue the run in the work directory, or start one if there is none.
            overwrite: Replace the run in the work directory.
        """
        TrainingPipeline(self).run(resume, overwrite, test=False)
        self.model.load_state_dict(Checkpoint.load(self.directory.final).state_dict)
        return self.model

    def val(self, checkpoint: PathLike | None = None) -> Scores:
        """Score the validation identities. See `test` for the weights that are used."""
        return self.val_loop.run(self._load_evaluated_checkpoint(checkpoint))

    def test(self, checkpoint: PathLike | None = None) -> Scores:
        """Score the config's `split`.

        Args:
            checkpoint: The default is `final.pth`, or `load_from` if that is set and this runner has not trained.
        """
        return self.test_loop.run(self._load_evaluated_checkpoint(checkpoint))

    @cached_property
    def val_loop(self) -> ReIDValLoop:
        assert self.layout is not None
        return ReIDValLoop(self, self.layout, "val")

    @cached_property
    def test_loop(self) -> ReIDTestLoop:
        assert self.layout is not None
        return ReIDTestLoop(self, self.layout, self.run_config["split"])

    def _load_evaluated_checkpoint(self, path: PathLike | None) -> Checkpoint:
        has_trained = bool(self.provenance.sources)
        checkpoint = Checkpoint.load(path or (not has_trained and self.run_config["load_from"]) or self.directory.final)
        check_same_network(checkpoint, self.run_config, "the runner's config")
        self._start_run(for_training=False)
        return checkpoint

    def _start_run(self, for_training: bool) -> None:
        """Call `before_run` once. A profiler covers the start of training, so other runs omit it."""
        if self._has_started:
            return
        if not for_training or self._resume:
            self._hooks[:] = [hook for hook in self._hooks if not isinstance(hook, ProfilerHook)]
        self.call_hook("before_run")
        self._has_started = True

    def run_stage(self, provenance: Provenance, extra_samples: Sequence[Sample] = ()) -> None:
        """Train from `latest.pth` or from the start, and write `final.pth`. The pipeline prepares the directory."""
        if self.iter:
            raise UserError("This runner has already trained. Build another with ReIDRunner.from_cfg.")
        self.provenance = provenance
        samples = [*self.samples, *extra_samples]
        if isinstance(self.model, ClusterContrast):
            self.train_dataloader.set_samples(self._hide_identities(sort_by_content(samples, self.cache.checksums)))
            self.register_hook(PseudoLabelHook(self, self.model))
        else:
            self.train_dataloader.set_samples(samples)
        self.train_dataloader.cache_on_device(self.run_config["loader"]["device_cache_gb"] * 1e9)
        self._resume = self._is_resume_pending = self.directory.latest.exists()
        if not self._resume:
            torch.set_rng_state(self._initial_rng_state)
            if skipped := self.initialize_weights(self.model):
                log.info(f"Starting from {self.run_config['load_from']}, except for {', '.join(skipped)}")
            broadcast_state_dict(self.model.state_dict())
        self._has_started = False
        self._start_run(for_training=True)
        if self._resume:
            self.resume(self.directory.latest)
        settings = json.dumps(self.run_config, indent=2)
        run_on_main_process(lambda: write_text(self.directory.path / "settings.json", settings))
        unit = "tracklets or loose images" if isinstance(self.model, ClusterContrast) else "identities"
        log.info(
            f"{self.title}: {self.train_dataloader.num_classes} {unit}, {len(self.train_dataloader.dataset):,} "
            f"images, {self.max_iters:,} iterations ({self.max_epochs} epochs of {len(self.train_dataloader):,}), "
            f"{str(self.model.autocast_dtype or torch.float32).removeprefix('torch.')} on {self.device}"
            + (f", resuming after iteration {self.iter}" if self.iter else "")
        )
        with self._checkpoint_hook.defer_signals(), closing(self.visualizer):
            self.is_training = True
            try:
                self.train_loop.run()
            finally:
                self.is_training = False
            self.save_checkpoint(self.directory.final)
            run_on_main_process(lambda: self.directory.latest.unlink(missing_ok=True))
            self.call_hook("after_run")

    def release_device_memory(self) -> None:
        """Move a finished stage off the device, for the next one."""
        self.model.cpu()
        for wrapper in self.optim_wrapper.values():
            wrapper.optimizer.state.clear()
        for stream in self.train_dataloader.streams.values():
            stream.device_images = None

    def initialize_weights(self, model: Method) -> list[str]:
        """Load the pretrained weights or `load_from`. Return the submodules that `load_from` did not supply."""
        if self.run_config["load_from"]:
            return load_for_fine_tuning(model, Checkpoint.load(self.run_config["load_from"]))
        model.init_weights()
        return []

    def make_checkpoint(self, path: Path | None = None) -> Checkpoint:
        """Return a host copy of rank 0's current weights. Raise UserError if training has met a non-finite value."""
        self.optim_wrapper.monitor.check()
        state_dict = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        broadcast_state_dict(state_dict)  # each process has its own BN statistics
        return Checkpoint(
            path or self.directory.path,
            self.run_config,
            state_dict,
            self.train_dataloader.num_classes,
            self.provenance.trained_on,
            self.provenance.sources,
            self.provenance.translator,
            num_samples=self.num_samples,
        )

    def build_embedder(self) -> Embedder:
        """Return an inference copy of the current weights, like `load_model`'s. Every process must call it."""
        return Embedder(self.make_checkpoint(), self.run_config, self.device, bfloat16=False)

    def save_checkpoint(self, path: PathLike, iteration: int | None = None) -> None:
        """Write a checkpoint atomically. With `iteration`, the number completed, a run can resume from it."""
        checkpoint = self.make_checkpoint(Path(path))
        entries = {"state_dict": checkpoint.state_dict, "meta": {"epoch": self.epoch, "iter": iteration or self.iter}}
        self.call_hook("before_save_checkpoint", checkpoint=entries)
        checkpoint.state_dict = {name: value.cpu() for name, value in entries.pop("state_dict").items()}
        if iteration is not None:
            checkpoint.training = get_training_state(self, iteration) | {"hook_entries": entries}
        run_on_main_process(checkpoint.save)

    def resume(self, path: PathLike) -> None:
        """Load the weights and the training state of a checkpoint."""
        checkpoint = Checkpoint.load(path)
        if not checkpoint.training:
            raise UserError(f"{path} holds no optimizer state to resume. To start from its weights, set `load_from`.")
        entries = {"state_dict": checkpoint.state_dict, **checkpoint.training.get("hook_entries", {})}
        self.call_hook("after_load_checkpoint", checkpoint=entries)
        load_state_dict_strict(self.model, entries["state_dict"], path, "Start again with --overwrite.")
        load_training_state(self, checkpoint.training)

    def finish_resume(self) -> None:
        """Load the checkpoint again after a resumed epoch's `before_train_epoch` calls.

        A hook needs that call to restore whatever it derives from the epoch, but it has already run once for this
        epoch, and its effects on the saved state must not be applied twice.
        """
        if self._is_resume_pending:
            self._is_resume_pending = False
            self.resume(self.directory.latest)

    def build_train_loader(self) -> TrainLoader:
        cfg = self.run_config["batches"]
        names = sorted({name for names in self.model.phases.values() for name in names})
        if unknown_names := cfg.keys() - names:
            raise make_unknown_key_error("batches", min(unknown_names), names)
        streams = {name: cfg.get(name, {}) for name in names}
        samples = self._hide_identities(self.samples) if isinstance(self.model, ClusterContrast) else self.samples
        loader = TrainLoader(
            streams, samples, self.cache, self.device, self.seed, self.rank, self.model.unpaired_batches
        )
        for name, stream in loader.streams.items():
            call_with_config(self.model.check_size, f"batches.{name}.size", {"batch": name, "size": stream.resize.size})
        return loader

    def _hide_identities(self, samples: Sequence[Sample]) -> list[Sample]:
        return hide_identities(samples, keep_tracklets=bool(self.layout and not self.layout.has_identities))

    def _register_configured_hooks(self, cfg: ConfigDict) -> None:
        self._checkpoint_hook = AtomicCheckpointHook(**cfg["checkpoint"])
        self.register_hook(ParamSchedulerHook())
        call_with_config(self.register_custom_hooks, "custom_hooks", {"hooks": build_custom_hooks(cfg["custom_hooks"])})
        self.register_hook(ProgressLoggerHook(cfg["log"]["seconds"], cfg["log"]["iterations"]))
        self.register_hook(VisualizationHook(cfg["log"]["pictures"]))
        self.register_hook(self._checkpoint_hook)

    def _validate_validation_settings(self) -> None:
        has_validation = self.train_loop.val_interval is not None
        if has_validation and self.run_config["split"] != "val":
            raise UserError(
                "'train_cfg.val_interval' needs --split val: otherwise the validation identities are trained on, "
                "and the test identities must not select a checkpoint."
            )
        known_keys = self.val_loop.evaluator.get_score_keys() if has_validation else None
        if score_key := self.run_config["checkpoint"]["save_best"]:
            validate_score_key("checkpoint.save_best", score_key, has_validation, known_keys)
        for hook in self.hooks:
            if isinstance(hook, EarlyStoppingHook):
                validate_score_key("EarlyStoppingHook.monitor", hook.monitor, has_validation, known_keys)

    def call_hook(self, fn_name: str, **kwargs: Any) -> None:
        """Unlike mmengine's, this keeps the traceback of a TypeError in a hook."""
        for hook in self._hooks:
            if method := getattr(hook, fn_name, None):
                method(self, **kwargs)

    def build_model(self, model: Mapping[str, Any]) -> Method:
        num_classes = len({sample.person_id for sample in self.samples})
        method = build_method(model, num_classes, self.num_samples)
        method.autocast_dtype = select_autocast_dtype(self.run_config["precision"], self.device)
        return method

    def wrap_model(self, model_wrapper_cfg: None, model: Method) -> Method:
        """Move the model to the device. It needs no DDP wrapper: `MethodOptimizers` averages the gradients."""
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def build_logger(self, log_level: str) -> MMLogger:
        """This logger gets only mmengine's own warnings, and has no file."""
        return MMLogger.get_instance(self._experiment_name, log_level=log_level)

    def build_visualizer(self, visualizer: ConfigDict | None) -> Visualizer:
        settings = {"type": "Visualizer", "save_dir": os.path.abspath(self.directory.path), **(visualizer or {})}
        built = call_with_config(super().build_visualizer, "visualizer", {"visualizer": settings})
        for backend in settings.get("vis_backends") or ():
            package = str(backend["type"]).lower().removesuffix("visbackend")
            if package in BACKEND_PACKAGES and not importlib.util.find_spec(package):
                raise UserError(f"'visualizer.vis_backends' has {backend['type']}, which needs: pip install {package}")
        return built

    def register_default_hooks(self, hooks: None = None) -> None:
        """`_register_configured_hooks` registers their equivalents."""

    def _log_env(self, env_cfg: ConfigDict) -> None:
        """Skipped: it starts compilers to ask their versions."""

    def dump_config(self) -> None:
        """`run_stage` writes settings.json instead."""
