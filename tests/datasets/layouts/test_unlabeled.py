import shutil

import pytest

from agfreid.analysis.check_data import check_data, format_report
from agfreid.datasets.layouts import Folder, Unlabeled, detect_layout
from agfreid.utils.errors import UserError
from tests.datasets.dataset_builders import make_folder, make_unlabeled, save_image


def test_each_directory_is_a_tracklet_and_each_loose_image_stands_alone(tmp_path):
    names = ["visible/a.png", "visible/b.png", "visible/1/a.png", "visible/1/b.png", "visible/1/2/a.png"]
    for frame, name in enumerate([*names, "infrared/1/a.png", "infrared/day/1/a.png"]):
        save_image(tmp_path / "train" / name, 1, False, frame)
    (tmp_path / "tracklets.csv").write_text("path,tracklet_id,camera,modality\ntrain/visible/1/b.png,1,gate,visible\n")
    samples, scored = Unlabeled(tmp_path).split()
    assert [sample.person_id for sample in samples] == [1, 2, 3, 3, 4, 5, 6]
    assert [(sample.camera, sample.camera_name) for sample in samples[2:4]] == [(0, None), (1, "gate")]
    assert [str(sample.modality) for sample in samples] == ["visible"] * 5 + ["infrared"] * 2
    assert scored == []


def test_detection_distinguishes_identities_from_tracklets(tmp_path):
    assert type(detect_layout(make_unlabeled(tmp_path / "tracklets"))) is Unlabeled
    assert type(detect_layout(make_unlabeled(tmp_path / "loose", loose=True))) is Unlabeled
    root = make_folder(tmp_path / "folder")
    assert type(detect_layout(root)) is Folder
    assert type(detect_layout(root, preferred_config={"type": "Unlabeled"})) is Unlabeled
    shutil.rmtree(root / "test")
    assert "If they are identities, add a labeled test/" in check_data(root).warnings[0]


@pytest.mark.parametrize("has_test", [False, True])
def test_check_data_counts_tracklets(has_test, tmp_path):
    root = make_unlabeled(tmp_path, test=has_test)
    save_image(root / "train/visible/loose.png", 1, False, 9)
    report = check_data(root)
    assert (report.errors, report.warnings) == ([], [])
    assert list(report.counts) == ["train", "test"][: 1 + has_test]
    assert "visible: 8 tracklets of up to 3 images and 1 loose images" in format_report(report)


def test_invalid_roots_are_reported(tmp_path):
    root = make_unlabeled(tmp_path)
    for tracklet in sorted((root / "train/infrared").iterdir())[1:]:
        shutil.rmtree(tracklet)
    with pytest.raises(UserError, match=r"infrared has 1 tracklets or loose images.*one tracklet of one person"):
        Unlabeled(root).split()
    shutil.rmtree(root / "train/infrared")
    with pytest.raises(UserError, match=r"both day .* and night .* --modality infrared"):
        Unlabeled(root).split()
    shutil.rmtree(root / "test/infrared")
    (root / "tracklets.csv").write_text("path\n")
    errors = "\n".join(check_data(root).errors)
    assert "infrared is missing" in errors
    assert "has no header" in errors
