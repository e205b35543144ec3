"""Reading loss curves from the scalar log of a work directory."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

SCALARS_FILE = "vis_data/scalars.json"
MAX_TERMS = 32


def read_losses(work_dir: Path, prefix: str = "loss/") -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return (steps, values) for each scalar under `prefix`. Of a repeated step, the last value is used."""
    if not (work_dir / SCALARS_FILE).is_file():
        return {}
    terms: dict[str, dict[int, float]] = defaultdict(dict)
    with (work_dir / SCALARS_FILE).open("rb") as lines:
        for line in lines:
            with suppress(ValueError):  # an interrupted run can leave a truncated line
                record = json.loads(line)
                for key, value in record.items():
                    if key.startswith(prefix):
                        terms[key.removeprefix(prefix)][record["step"]] = value
    curves = {name: np.array(sorted(values.items())) for name, values in list(terms.items())[:MAX_TERMS]}
    return {name: (curve[:, 0], curve[:, 1]) for name, curve in curves.items()}
