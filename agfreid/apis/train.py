"""Training and testing a config."""

from pathlib import Path

from agfreid.config import Options, load_run_config
from agfreid.engine.pipeline import TrainingPipeline
from agfreid.engine.runner import ReIDRunner
from agfreid.structures.scores import Scores
from agfreid.utils.files import PathLike


def train(
    config: PathLike,
    *,
    data_root: PathLike | None = None,
    work_dir: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    split: str | None = None,
    device: str | None = None,
    options: Options = (),
) -> Scores:
    """Train every stage of a config, then test the final weights.

    Args:
        config: A config file, or the name of a shipped config.
        data_root: Overrides `dataset.root`.
        work_dir: Where the run is kept. The default is work_dirs/<config>.
        resume: Continue the run in `work_dir`, or start one if there is none.
        overwrite: Replace the run in `work_dir`.
        split: "val" holds the validation identities out of training and scores them.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        options: Config overrides, as a dict with dotted keys or as "KEY=VALUE" strings.

    Returns:
        A flat dict with keys such as "all_single/rank1". Scores are in percent. It is empty if the dataset has no
        labeled test split.
    """
    cfg = load_run_config(config, options, data_root, split)
    work_dir = work_dir or cfg["work_dir"] or Path("work_dirs", Path(config).stem)
    return TrainingPipeline(ReIDRunner.from_cfg(cfg, work_dir=work_dir, device=device)).run(resume, overwrite)
