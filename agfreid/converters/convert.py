"""Converting the authors' released weights to checkpoints."""

import re
from pathlib import Path

from agfreid.checkpoint.format import Checkpoint
from agfreid.config import load_config
from agfreid.config.building import make_unknown_name_error
from agfreid.converters import agw, aligngan, cluster_contrast, deen, dns, jsia, pmt, saai
from agfreid.converters.release import Release
from agfreid.datasets.provenance import make_release_record
from agfreid.models.weights import StateDict, extract_state_dict, rename_keys
from agfreid.utils.errors import UserError
from agfreid.utils.files import PathLike
from agfreid.utils.torch_file import read_torch_file

RELEASES = {
    "jsia": jsia.RELEASE,
    "aligngan": aligngan.RELEASE,
    "agw": agw.RELEASE,
    "caj": agw.RELEASE,
    "deen": deen.RELEASE,
    "dns": dns.RELEASE,
    "saai": saai.RELEASE,
    "pmt": pmt.RELEASE,
    "adca": cluster_contrast.RELEASE,
    "pgm": cluster_contrast.RELEASE,
}
CLASS_COUNTS = {"sysu": 395, "regdb": 206, "llcm": 713}


def convert_checkpoint(
    method: str, source: PathLike, out: PathLike, dataset: str | None = None, trial: int | None = None
) -> Checkpoint:
    """Convert released weights, save the checkpoint and return it.

    Args:
        method: a key of `RELEASES`.
        source: the released file or, for a release of several files, their directory or one of them.
        out: the checkpoint to write, which must not exist.
        dataset: the benchmark that the model was trained on. By default it is inferred from the classifier's size.
        trial: for RegDB, the trial that the model was trained on.
    """
    if method not in RELEASES:
        raise make_unknown_name_error("release", method, RELEASES)
    if Path(out).exists():
        raise UserError(f"{out} exists already. Remove it, or choose another name.")
    release = RELEASES[method]
    state_dict = rename_keys(_read_release(release, Path(source)), release.renames)
    if "head.classifier.weight" not in state_dict:
        raise UserError(f"{source} is not a release of {method}: it lacks that method's classifier. Check the method.")
    num_classes = len(state_dict["head.classifier.weight"])
    if not release.uses_classifier:
        del state_dict["head.classifier.weight"]
        if dataset is None:
            raise UserError(
                f"A release of {method} does not record its dataset. Add --dataset {' or '.join(release.datasets)}."
            )
    dataset = dataset or next((name for name in release.datasets if CLASS_COUNTS[name] == num_classes), "sysu")
    if dataset not in release.datasets:
        raise make_unknown_name_error(f"dataset for {method}:", dataset, release.datasets)
    if CLASS_COUNTS[dataset] != num_classes and num_classes in CLASS_COUNTS.values():
        raise UserError(
            f"{source} has {num_classes} classes, as another benchmark than {dataset} does. Check --dataset."
        )
    if trial not in (range(1, 11) if dataset == "regdb" else [None]):
        raise UserError(
            f"--trial must be in [1, 10] for --dataset regdb and omitted otherwise; got {dataset=}, {trial=}."
        )

    cfg = load_config(get_config_name(method, dataset), {"dataset.trial": trial} if trial else {})
    if cfg["model"]["backbone"].get("num_stages") == 3:
        state_dict = rename_keys(state_dict, [(r"\.stages\.3\.", None)])
    checkpoint = Checkpoint(Path(source), cfg, state_dict, num_classes, [make_release_record(dataset, trial)], {})
    checkpoint.state_dict = checkpoint.build_model(hint="Check the method's name and --dataset.").state_dict()
    checkpoint.path = Path(out)
    checkpoint.save()
    return checkpoint


def get_config_name(method: str, dataset: str) -> str:
    """Return the name of the shipped config that a converted checkpoint gets."""
    return f"{method}_{RELEASES[method].backbone_name}_{dataset}"


def _read_release(release: Release, source: Path) -> StateDict:
    if release.file_count is None:
        return extract_state_dict(read_torch_file(source), source)
    return {
        f"{index}.{name}": tensor
        for index, path in enumerate(_find_numbered_files(source, release.file_count))
        for name, tensor in extract_state_dict(read_torch_file(path), path).items()
    }


def _find_numbered_files(source: Path, file_count: int) -> list[Path]:
    """Return the files of the epoch of the file `source`, or of the last complete epoch in the directory `source`."""
    directory = source if source.is_dir() else source.parent
    candidates = directory.glob("model-*.pkl") if source.is_dir() else [source]
    epochs = {int(match[1]) for path in candidates if (match := re.fullmatch(r"model-\d+_(\d+)\.pkl", path.name))}
    for epoch in sorted(epochs, reverse=True):
        paths = [directory / f"model-{index}_{epoch}.pkl" for index in range(file_count)]
        if all(path.is_file() for path in paths):
            return paths
    raise UserError(
        f"{source} does not give the release's {file_count} files, model-0_<epoch>.pkl to "
        f"model-{file_count - 1}_<epoch>.pkl. Name the directory that contains them."
    )
