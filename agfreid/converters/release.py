"""The description of an authors' released weights, and the key renames that several releases share."""

from dataclasses import dataclass

from agfreid.models.weights import Renames


@dataclass(frozen=True)
class Release:
    """The file format of one method's released weights.

    Args:
        renames: the (pattern, replacement) pairs that turn its state-dict keys into this toolbox's.
        datasets: the benchmarks that its code trains on.
        file_count: the number of files `model-<index>_<epoch>.pkl`, whose keys get the prefix "<index>.".
            None for a single file.
        backbone_name: the middle part of its configs' names.
        uses_classifier: False if its classifier is never trained, and so says nothing about the dataset.
    """

    renames: Renames
    datasets: tuple[str, ...] = ("sysu", "regdb", "llcm")
    file_count: int | None = None
    backbone_name: str = "r50"
    uses_classifier: bool = True


def rename_stages(pattern: str, first_index: int, prefix: str, stages: range) -> list[tuple[str, str]]:
    """Return the renames of backbone `stages`, which the release numbers from `first_index` at `{}` in `pattern`."""
    return [
        (pattern.format(index), f"{prefix}backbone.stages.{stage}.") for index, stage in enumerate(stages, first_index)
    ]


HEAD_RENAMES = [(r"^bottleneck\.", "head.neck."), (r"^classifier\.", "head.classifier.")]
DISTILLATION_RENAMES = [
    (r"^(visible|infrared)_classifier_\.weight", r"losses.distillation.\1_average"),
    (r"^(visible|infrared)_classifier\.", r"losses.distillation.\1_classifier."),
]
TWO_STREAM_RENAMES = [
    (r"^(visible|thermal)_module\.\w+\.(layer|fc)|^base_resnet\.base\.(conv1|bn1|fc)", None),  # unused layers
    (r"^visible_module\.visible\.", "trunk.backbone.stem."),
    (r"^thermal_module\.thermal\.", "trunk.infrared_stem."),
    *rename_stages(r"^base_resnet\.base\.layer{}\.", 1, "trunk.", range(4)),
    *HEAD_RENAMES,
]
