"""The order of a run's stages: the translator, its fake infrared images, the method itself, and the test."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from mmengine.dist import barrier, get_dist_info, get_world_size

from agfreid.checkpoint.format import Checkpoint
from agfreid.config import ConfigDict
from agfreid.datasets.cache import Resize, parse_resize
from agfreid.datasets.provenance import check_identity_overlap, check_split_overlap, make_training_record
from agfreid.datasets.samplers import FAKE_CAMERA
from agfreid.engine.code_digests import CodeDigests
from agfreid.engine.dry_run import run_dry_run
from agfreid.engine.evaluation import write_scores
from agfreid.engine.provenance import Provenance, list_differences
from agfreid.engine.translation import Translator, get_translator_spec, require_translator
from agfreid.engine.work_dir import (
    FAKE_NAMES,
    PERIODIC_NAMES,
    RESULT_NAMES,
    STAGE_NAMES,
    WorkDirectory,
    delete_paths,
    handle_full_disk,
    lock_directory,
)
from agfreid.structures.modality import Modality
from agfreid.structures.sample import Sample
from agfreid.structures.scores import Scores
from agfreid.utils.distributed import run_on_main_process
from agfreid.utils.errors import UserError
from agfreid.utils.files import write_text
from agfreid.utils.log import log, log_to_file

if TYPE_CHECKING:
    from agfreid.engine.runner import ReIDRunner

TRANSLATOR_TITLE = "Module A"


class TrainingPipeline:
    """Runs the stages that a work directory lacks. The constructor reads the config's checkpoints and writes nothing.

    Args:
        runner: The runner of the main stage.
        translator_directory: Where the translator and its images go. The default is `translator` in the work directory.
        code_digests: Those of the run's custom code, if they were computed earlier.
    """

    def __init__(
        self, runner: ReIDRunner, translator_directory: Path | None = None, code_digests: CodeDigests | None = None
    ) -> None:
        self.runner = runner
        self.translator_directory = WorkDirectory(translator_directory or runner.directory.path / "translator")
        self.code_digests = code_digests or CodeDigests(
            runner.run_config, runner.directory.path, self.translator_directory.path
        )
        assert runner.layout is not None
        self.layout = runner.layout
        self.scored = self.layout.split(runner.run_config["split"]).scored  # empty if the dataset has no test split
        self.metric = runner.test_loop.evaluator if self.scored else None  # a bad evaluator fails before training
        self.test_resize = parse_resize("test", runner.run_config["test"])
        self.input_paths: list[Path] = []
        self.translator: Translator | None = None
        self.translator_runner: ReIDRunner | None = None
        self.provenances = {runner: self._read_provenance(runner.run_config)}
        if translator_cfg := runner.run_config["translator"]:
            self._add_translator(translator_cfg)
        self.stages = list(reversed(self.provenances))

    def _read_provenance(self, cfg: ConfigDict) -> Provenance:
        provenance = Provenance(sources={"number of processes": get_world_size(), "weights of load_from": None})
        if cfg["load_from"]:
            checkpoint = self._load_input(cfg["load_from"])
            provenance.trained_on += checkpoint.trained_on
            provenance.sources["weights of load_from"] = checkpoint.fingerprint()
        return provenance

    def _load_input(self, path: str) -> Checkpoint:
        checkpoint = Checkpoint.load(path)
        check_identity_overlap(checkpoint.path, checkpoint.trained_on, self.layout, self.scored)
        self.input_paths.append(checkpoint.path.resolve())
        return checkpoint

    def _add_translator(self, cfg: ConfigDict) -> None:
        runner, provenance = self.runner, self.provenances[self.runner]
        if "source" in cfg:
            checkpoint = self._load_input(cfg["source"])
            self.translator = require_translator(checkpoint, runner.device)
            provenance.sources["weights of the translator"] = checkpoint.fingerprint()
            provenance.trained_on += checkpoint.trained_on
            return
        if not get_translator_spec(cfg["model"]):
            raise UserError(
                "'translator' must name a config of AlignGAN, such as aligngan_r50_sysu, or of another method that "
                f"has a `translator_spec`; got {cfg['model'].get('type')!r}."
            )
        with _prefix_translator_errors(True):
            path = self.translator_directory.path
            stage = type(runner)(
                cfg, path, runner.device, runner.samples, runner.cache, runner.layout, TRANSLATOR_TITLE
            )
        self.translator_runner = stage
        own = self.provenances[stage] = self._read_provenance(cfg)
        provenance.sources["weights of translator.load_from"] = own.sources["weights of load_from"]
        provenance.trained_on += own.trained_on

    def run(self, resume: bool, overwrite: bool, keep_scores: bool = False, test: bool = True) -> Scores:
        """Train, and with `test` return the scores. With `keep_scores`, current scores are not computed again."""
        if resume and overwrite:
            raise UserError("Choose --resume or --overwrite, not both.")
        runner, directory = self.runner, self.runner.directory
        with ExitStack() as stack:
            stack.enter_context(lock_directory(directory.path))
            run_on_main_process(lambda: self._check_directories(may_exist=resume or overwrite))
            if runner.run_config["translator"]:
                stack.enter_context(lock_directory(self.translator_directory.path))
            self._prepare(overwrite)
            stack.enter_context(handle_full_disk(directory.path))
            stack.enter_context(log_to_file(directory.path / "train.log"))
            if directory.final.exists():
                runner.provenance = self.provenances[runner]
                if keep_scores and run_on_main_process(self._are_scores_current):
                    return json.loads((directory.path / "scores.json").read_text())
            else:
                fakes = self._generate_fakes()
                runner.run_stage(self.provenances[runner], fakes)
            return self._test() if test else {}

    def check(self, overwrite: bool) -> None:
        """Dry-run each stage that has to be trained, so that no mistake waits for an earlier stage to end."""
        for stage in self.stages:
            if overwrite or not stage.directory.final.exists():
                with _prefix_translator_errors(stage is self.translator_runner):
                    run_dry_run(stage, is_new_run=overwrite or not stage.directory.find_checkpoint())
                torch.cuda.empty_cache()

    def _list_claims(self) -> Iterator[tuple[WorkDirectory, list[str]]]:
        for stage in self.stages:
            settings = stage.run_config["checkpoint"]
            names = [*STAGE_NAMES, *(RESULT_NAMES if stage is self.runner else ())]
            names += [stage.directory.best.name] if settings["save_best"] else []
            names += [PERIODIC_NAMES] if settings["max_keep"] > 1 else []
            yield stage.directory, names
        if self.runner.run_config["translator"]:
            yield self.translator_directory, list(FAKE_NAMES)

    def _check_directories(self, may_exist: bool) -> None:
        directory = self.runner.directory
        if not may_exist and (directory.find_checkpoint() or self.translator_directory.find_checkpoint()):
            raise UserError(
                f"{directory.path} already holds a run. Add --resume to continue it or --overwrite to replace it, "
                "or choose another --work-dir."
            )
        for directory, names in self._list_claims():
            directory.check_unclaimed(names)

    def _prepare(self, overwrite: bool) -> None:
        """Find every mistake first. Only then is anything of an earlier run removed."""
        runner = self.runner
        resizes = [resize for stage in self.stages for resize in _list_resizes(stage)]
        resizes += [self.translator.resize] if self.translator else []
        runner.cache.preload([sample.path for sample in runner.samples], list(dict.fromkeys(resizes)))
        runner.cache.preload([sample.path for sample in self.scored], [self.test_resize])
        check_split_overlap(runner.samples, self.scored)
        self.check(overwrite)
        record, digest = make_training_record(self.layout, runner.samples), self._compute_digest(runner.samples)
        for provenance in self.provenances.values():
            provenance.trained_on.append(record)
            provenance.sources["training images"] = digest
        run_on_main_process(self._delete_earlier_run if overwrite else self._check_unchanged)
        for directory, names in self._list_claims():
            run_on_main_process(partial(directory.claim, names))
        run_on_main_process(self.code_digests.record)

    def _compute_digest(self, samples: Sequence[Sample], *settings: ConfigDict) -> str:
        """Digest content and labels, but not paths or `person_id`, which a new test identity can shift."""
        listing = [(s.person, s.camera, s.modality, s.frame, self.runner.cache.checksums[s.path]) for s in samples]
        return hashlib.sha256(json.dumps([listing, settings]).encode()).hexdigest()[:16]

    def _list_differences(self, stage: ReIDRunner) -> list[str]:
        path = stage.directory.find_checkpoint()
        return (
            list_differences(Checkpoint.load(path), stage.run_config, self.provenances[stage].sources) if path else []
        )

    def _check_unchanged(self) -> None:
        self.code_digests.check_unchanged()
        for stage in reversed(self.stages):
            if differences := self._list_differences(stage):
                raise UserError(
                    f"Cannot resume {stage.directory.path}, whose settings differ: {'; '.join(differences[:8])}. "
                    "Restore them or choose another --work-dir. `train --overwrite` starts again."
                )
        for stage in self.stages:
            if not stage.directory.find_checkpoint():  # the curves of an attempt that saved nothing
                delete_paths(stage.directory.list_outputs(exclude=(*RESULT_NAMES, *FAKE_NAMES)))

    def _delete_earlier_run(self) -> None:
        """A finished translator stays if its settings, images and code are unchanged."""
        stale = [self.runner]
        if stage := self.translator_runner:
            changes = self._list_differences(stage) + self.code_digests.list_changed_modules(stage.directory.path)
            if changes or not stage.directory.final.exists():
                stale.append(stage)
        paths_to_delete = [path for stage in stale for path in stage.directory.list_outputs(exclude=FAKE_NAMES)]
        for path in paths_to_delete:
            if path.resolve() in self.input_paths:
                raise UserError(f"--overwrite would remove {path}, which this run needs. Move it first.")
        delete_paths(paths_to_delete)

    def _generate_fakes(self) -> list[Sample]:
        """Train the translator if needed, and return a fake infrared sample for each visible training image."""
        runner, provenance = self.runner, self.provenances[self.runner]
        weights_digest = provenance.sources.get("weights of the translator")
        if stage := self.translator_runner:
            if stage.directory.final.exists():
                log.info(f"{stage.title}: reusing {stage.directory.final}")
            else:
                stage.run_stage(self.provenances[stage])
            checkpoint = Checkpoint.load(stage.directory.final)
            self.translator = require_translator(checkpoint, runner.device)
            weights_digest = checkpoint.fingerprint()
            stage.release_device_memory()
        if not self.translator:
            return []
        provenance.translator = self.translator.state
        output_directory = self.translator_directory.path / "fake_infrared"
        sources = [sample for sample in runner.samples if sample.modality == Modality.VISIBLE]
        targets = [output_directory / s.person / f"cam{s.camera}_{s.frame:04d}.png" for s in sources]
        origin = json.dumps([weights_digest, provenance.sources["training images"]])
        run_on_main_process(lambda: _delete_stale_fakes(output_directory, origin))
        log.info(f"Fake infrared: {len(targets):,} images in {output_directory}")
        rank, world_size = get_dist_info()
        jobs = [(source.path, target) for source, target in zip(sources, targets, strict=True)]
        self.translator.write(jobs, runner.cache, slice(rank, None, world_size))
        barrier()
        runner.cache.keep_only([*_list_resizes(runner), self.test_resize])
        runner.cache.preload([str(target) for target in targets], _list_resizes(runner))
        return [
            source._replace(path=str(target), modality=Modality.INFRARED, camera=FAKE_CAMERA)
            for source, target in zip(sources, targets, strict=True)
        ]

    def _compute_test_digest(self) -> str:
        return self._compute_digest(self.scored, self.runner.run_config["evaluator"], self.runner.run_config["test"])

    def _are_scores_current(self) -> bool:
        scores, marker = (self.runner.directory.path / name for name in ("scores.json", ".scored"))
        return scores.exists() and marker.exists() and marker.read_text() == self._compute_test_digest()

    def _test(self) -> Scores:
        runner, directory = self.runner, self.runner.directory
        if not self.scored:
            log.info(f"Wrote {directory.final}. There are no scores, since {self.layout.root} has no test/.")
            return {}
        runner.cache.keep_only([self.test_resize])
        log.info(f"Testing on {len(self.scored):,} images of the {runner.run_config['split']} identities")
        scores = runner.test(directory.final)
        write_scores(directory.path / "scores.json", scores)
        run_on_main_process(lambda: write_text(directory.path / ".scored", self._compute_test_digest()))
        log.info(f"Wrote {directory.final} and {directory.path / 'scores.json'}")
        return scores


def _list_resizes(stage: ReIDRunner) -> list[Resize]:
    return list(dict.fromkeys(stream.resize for stream in stage.train_dataloader.streams.values()))


def _delete_stale_fakes(directory: Path, origin: str) -> None:
    """Delete the images unless they were made from `origin`, the digests of the weights and the sources."""
    marker = directory.with_suffix(".json")
    if not marker.exists() or marker.read_text() != origin:
        delete_paths([directory])
        write_text(marker, origin)
    delete_paths(list(directory.glob("*/.*.partial")))  # left by a killed `atomic_write`


@contextmanager
def _prefix_translator_errors(is_translator: bool) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if not is_translator:
            raise
        raise UserError(f"In module A, whose keys begin with `translator.`: {error}") from error
