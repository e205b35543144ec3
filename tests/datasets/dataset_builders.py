"""Small datasets in each layout. Each identity has its own pattern, and each image its own noise."""

import numpy as np
from PIL import Image

from agfreid.synthetic.dataset import generate_synthetic_dataset

TRAIN_COUNT = 8
TEST_COUNT = 4
FRAME_COUNT = 3
PERSON_IDS = range(1, TRAIN_COUNT + TEST_COUNT + 1)
NAMES = ["Ann Lee", "Bo", "Chloé", "Dmitri", "Eve", "Farid", "Gus", "Hana", "Ivo", "José", "Kim", "李雷"]


def save_image(path, person_id, is_infrared, frame):
    pattern = np.random.default_rng(person_id).integers(0, 220, (8, 4, 3)).repeat(4, 0).repeat(4, 1)
    noise = np.random.default_rng([person_id, is_infrared, frame]).integers(0, 36, pattern.shape)
    image = Image.fromarray((pattern + noise).astype(np.uint8))
    path.parent.mkdir(parents=True, exist_ok=True)
    (image.convert("L") if is_infrared else image).save(path)


def write_list(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def make_regdb(root):
    """Ten trials. Trial 1 trains on identities 1 to 8, and each later trial shifts the split by one identity."""
    for is_infrared, modality in enumerate(["visible", "thermal"]):
        paths = {
            person_id: [f"{modality.title()}/{person_id}/{modality[0]}_{n}.bmp" for n in range(FRAME_COUNT)]
            for person_id in PERSON_IDS
        }
        for person_id in PERSON_IDS:
            for frame, path in enumerate(paths[person_id]):
                save_image(root / path, person_id, is_infrared, frame)
        for trial in range(1, 11):
            order = np.roll(PERSON_IDS, 1 - trial)
            for split, person_ids in {"train": order[:TRAIN_COUNT], "test": order[TRAIN_COUNT:]}.items():
                lines = [f"{path} {label}" for label, person_id in enumerate(person_ids) for path in paths[person_id]]
                write_list(root / f"idx/{split}_{modality}_{trial}.txt", lines)
    return root


def make_llcm(root):
    """Identities 1 to 8 train, from cameras 1 to 3. Identities 9 to 12 are tested, once in every camera."""
    for is_infrared, modality in enumerate(["vis", "nir"]):
        lines = []
        for label, person_id in enumerate(PERSON_IDS[:TRAIN_COUNT]):
            for camera in range(1, FRAME_COUNT + 1):
                path = f"{modality}/{person_id:04d}/{person_id:04d}_c{camera:02d}_s1_f1_{modality}.jpg"
                save_image(root / path, person_id, is_infrared, camera)
                lines.append(f"{path} {label}")
        write_list(root / f"idx/train_{modality}.txt", lines)
        for person_id in PERSON_IDS[TRAIN_COUNT:]:
            for camera in set(range(1, 10)) - ({3} if is_infrared else set()):
                save_image(root / f"test_{modality}/cam{camera}/{person_id:04d}/1.jpg", person_id, is_infrared, camera)
    write_list(root / "idx/test_id.txt", [",".join(map(str, PERSON_IDS[TRAIN_COUNT:]))])
    return root


def make_folder(root):
    """The first eight of NAMES train, and the others are tested."""
    for person_id, name in zip(PERSON_IDS, NAMES, strict=True):
        split = "train" if person_id <= TRAIN_COUNT else "test"
        for is_infrared, modality in enumerate(["visible", "infrared"]):
            for frame in range(FRAME_COUNT):
                save_image(root / split / modality / name / f"{frame}.png", person_id, is_infrared, frame)
    return root


def make_unlabeled(root, test=True, loose=False):
    """`make_folder`'s images, with one anonymous tracklet per training identity and modality, or all loose."""
    for person_id, name in zip(PERSON_IDS, NAMES, strict=True):
        for is_infrared, modality in enumerate(["visible", "infrared"]):
            for frame in range(FRAME_COUNT):
                if person_id <= TRAIN_COUNT:
                    tracklet = f"t{2 * person_id + is_infrared}"
                    path = f"train/{modality}/{tracklet}{'_' if loose else '/'}{frame}.png"
                    save_image(root / path, person_id, is_infrared, frame)
                elif test:
                    save_image(root / "test" / modality / name / f"{frame}.png", person_id, is_infrared, frame)
    return root


def make_sysu(root):
    """Identities 1 to 6 train, 7 and 8 validate, and the others are tested. Each has two frames in every camera."""
    generate_synthetic_dataset(root, train=TRAIN_COUNT - 2, val=2, test=TEST_COUNT, frames=2)
    return root


MAKERS = {"sysu": make_sysu, "regdb": make_regdb, "llcm": make_llcm, "folder": make_folder}
