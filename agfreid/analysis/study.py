"""Running a study: several configs over seeds, trials or a grid of values, summarized in one table."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from mmengine.dist import is_main_process

from agfreid.analysis.study_plan import Study, merge_disjoint_options
from agfreid.config import ConfigDict, Options, load_run_config, parse_options
from agfreid.config.building import make_unknown_name_error
from agfreid.config.paths import find_config
from agfreid.engine.code_digests import CodeDigests
from agfreid.engine.pipeline import TrainingPipeline
from agfreid.engine.provenance import get_training_settings
from agfreid.engine.runner import ReIDRunner
from agfreid.engine.work_dir import lock_directory
from agfreid.evaluation.metric import ReIDMetric
from agfreid.utils.distributed import init_distributed
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike, write_text
from agfreid.utils.log import log
from agfreid.visualization.study_table import FORMATS, RowResult, StudyTable


@dataclass
class _Run:
    """One repetition of one row."""

    result: RowResult
    cfg: ConfigDict
    work_dir: Path
    translator_dir: Path

    def __post_init__(self) -> None:
        # Computed now, while the files still match the modules that this process imported.
        self.code_digests = CodeDigests(self.cfg, self.work_dir, self.translator_dir)

    def build_pipeline(self, device: torch.device) -> TrainingPipeline:
        runner = ReIDRunner.from_cfg(self.cfg, work_dir=self.work_dir, device=device)
        return TrainingPipeline(runner, self.translator_dir, self.code_digests)


def experiment(
    study: PathLike,
    *,
    data_root: PathLike | None = None,
    work_dir: PathLike | None = None,
    split: str | None = None,
    device: str | None = None,
    options: Options = (),
) -> StudyTable:
    """Train and score the unfinished runs of a study, writing its table as Markdown, CSV and LaTeX after each.

    Args:
        study: a study file, or the name of a shipped one.
        data_root: overrides `dataset.root`, except in rows that set it.
        work_dir: the output directory, by default work_dirs/<study>.
        split: "test" or "val".
        device: "cpu", "cuda" or "cuda:N"; by default a GPU if there is one.
        options: overrides for every row, as a mapping or as "KEY=VALUE" strings.
    """
    path = find_config(study)
    output_directory = Path(work_dir or Path("work_dirs") / path.stem)
    table, runs = _plan_runs(path, output_directory, data_root, split, parse_options(options))
    torch_device = init_distributed(device)

    # Check every row first, so that an error in the last one does not wait for the others to train.
    for run in runs:
        run.code_digests.check_unchanged()
    for run in {id(run.result): run for run in runs}.values():
        pipeline = run.build_pipeline(torch_device)
        pipeline.check(overwrite=False)
        _validate_metrics(table.metrics, pipeline.runner.test_loop.evaluator)

    with lock_directory(output_directory):
        for number, run in enumerate(runs, 1):
            log.info(f"Run {number} of {len(runs)}: {run.work_dir}")
            scores = run.build_pipeline(torch_device).run(resume=True, overwrite=False, keep_scores=True)
            run.result.scores.append(scores)
            _write_table(table, output_directory)
    return table


def _plan_runs(
    path: Path, output_directory: Path, data_root: PathLike | None, split: str | None, cli_options: ConfigDict
) -> tuple[StudyTable, list[_Run]]:
    study = Study.load(path)
    table = StudyTable(study.metrics)
    runs = []
    for row in study.expand_rows():
        result = RowResult(row.name, row.get_published_scores())
        table.results.append(result)
        if not row.config:
            continue
        config = find_config(str(row.config), path.parent)
        row_directory = output_directory / re.sub(r"[^\w.=+-]+", "_", row.name).strip("._")
        for name, repetition_options in study.list_repetitions():
            row_options = merge_disjoint_options(row.options, repetition_options)
            options = {**study.options, **merge_disjoint_options(cli_options, row_options)}
            cfg = _load_row_config(config, options, row_options, data_root, split)
            translator = cfg["translator"] or {}
            if "model" in translator and "translator.randomness.seed" not in row_options:
                translator["randomness"]["seed"] = study.seeds[0]  # all seeds share one translator
            digest = _compute_translator_digest(translator, row_options.get("dataset.root"))
            result.training_length = _describe_training_length(cfg["train_cfg"])
            runs.append(_Run(result, cfg, row_directory / name, output_directory / "translators" / digest))
    if len({run.work_dir for run in runs}) < len(runs):
        raise UserError(f"{path} repeats a row's name, a seed or a trial. Make them unique.")
    return table, runs


def _load_row_config(
    config: Path, options: ConfigDict, row_options: ConfigDict, data_root: PathLike | None, split: str | None
) -> ConfigDict:
    """Load `config` with `options`. Study-wide `translator.` options are skipped if it has no translator."""
    if "dataset.root" in row_options:
        data_root = None
    required = {key: value for key, value in options.items() if key in row_options or not key.startswith("translator.")}
    cfg = load_run_config(config, required, data_root, split)
    return load_run_config(config, options, data_root, split) if cfg["translator"] and required != options else cfg


def _compute_translator_digest(translator: ConfigDict, row_data_root: PathLike | None) -> str:
    settings = [get_training_settings(translator, {}), translator.get("load_from"), row_data_root]
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _describe_training_length(train_cfg: ConfigDict) -> str:
    phases = train_cfg.get("phases")
    epochs = " + ".join(map(str, phases.values())) if isinstance(phases, dict) else phases
    epoch_length = train_cfg.get("epoch_length")
    if isinstance(epoch_length, dict):
        return f"{epochs} epochs whose length follows {epoch_length}"
    return f"{epochs} epochs " + ("over the real images" if epoch_length is None else f"of {epoch_length} iterations")


def _validate_metrics(metrics: Sequence[str], evaluator: object) -> None:
    known_keys = evaluator.get_score_keys() if isinstance(evaluator, ReIDMetric) else None
    for metric in metrics:
        if known_keys is not None and metric not in known_keys:  # a custom evaluator may return any key
            raise make_unknown_name_error("metric", metric, known_keys)


def _write_table(table: StudyTable, output_directory: Path) -> None:
    if is_main_process():
        for suffix, format_table in FORMATS.items():
            write_text(output_directory / f"table.{suffix}", format_table(table))
