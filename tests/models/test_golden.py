"""Every phase against what the authors' releases compute, through the converter and `train_step`."""

from functools import cache, partial

import numpy as np
import pytest
import torch

from agfreid.checkpoint.format import Checkpoint
from agfreid.cli.main import main
from agfreid.engine.inference import load_model
from agfreid.structures.batch import Batch
from agfreid.structures.modality import Modality
from tests.gpu import needs_gpu
from tests.models.recording import compute_norms, record_step
from tests.models.releases import golden, seeded, write_release

JSIA_GROUPS = {
    "set_level_encoder": ("backbone.stem.", "backbone.stages.0."),
    "instance_level_encoder": ("backbone.",),
    "neck_and_classifier": ("head.",),
    **{f"discriminator_{m}": (f"discriminator.{m}.",) for m in ("rgb", "ir")},
    **{
        f"{name}_{m}": (f"generator.{m}.{part}.",)
        for m in ("rgb", "ir")
        for name, part in dict(style_encoder="style_encoder", decoder="decoder", adain_mlp="mlp").items()
    },
}
AGW_GROUPS = {
    "stem_rgb": ("trunk.backbone.stem.",),
    "stem_ir": ("trunk.infrared_stem.",),
    "stages": ("trunk.backbone.stages.",),
    "non_local": ("trunk.non_local.",),
    "neck_and_classifier": ("head.",),
}


def aligngan_groups(rgb, ir):
    groups = {name: (f"{name}.",) for name in ("backbone", "head")}
    groups |= {f"generator_{name}": (f"generator.{name}.",) for name in ("rgb2ir", "ir2rgb")}
    return groups | {"discriminator_rgb": (f"discriminator.{rgb}.",), "discriminator_ir": (f"discriminator.{ir}.",)}


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture(scope="module")
def release(shared, tmp_path_factory, device):
    """Gives a method's converted checkpoint, its reference values, and its batches on the device."""

    @cache
    def convert(method):
        directory, reference = tmp_path_factory.mktemp(method), golden(shared, method)
        main(["convert-checkpoint", method, str(write_release(shared, method, directory)), str(directory / "out.pth")])
        pixels = {
            name: torch.from_numpy(seeded(shared)["images"](name, len(batch["labels"]), *batch["size"]))
            for name, batch in reference["batches"].items()
        }
        batches = {
            name: Batch.from_labels(
                pixels[f"{name}_rgb"], pixels[f"{name}_ir"], torch.tensor(reference["batches"][key]["labels"])
            )
            for name in ("gan", "reid")
            if (key := f"{name}_rgb") in pixels
        }
        return (
            directory / "out.pth",
            reference,
            {name: b.map(lambda tensor: tensor.to(device)) for name, b in batches.items()},
        )

    return convert


# test_jsia_aligngan_and_agw.py compares the same steps at reduced width in the default suite.
@pytest.fixture(params=[pytest.param(mode, marks=pytest.mark.slow) for mode in ("eager", "compiled")])
def run_step(request, release):
    return partial(run_release_step, release, compiled=request.param == "compiled")


def run_release_step(release, method, phase, compiled):
    path, reference, batches = release(method)
    checkpoint = Checkpoint.load(path)
    model = checkpoint.build_model().to(batches["reid"].labels.device)
    return reference, *record_step(model, checkpoint.config, phase, batches, compiled)


def assert_matches(expected, terms, gradient_norms):
    assert terms == pytest.approx(expected["losses"], rel=1e-4)
    assert gradient_norms == pytest.approx(expected["gradient_norms"], rel=5e-3)


@pytest.mark.parametrize("phase", ["warmup", "joint"])
def test_jsia(run_step, phase):
    reference, terms, (gradients,) = run_step("jsia", phase)
    terms["image"] = terms.pop("adversarial") + 10 * (terms.pop("reconstruction") + terms.pop("cycle"))
    assert_matches(reference[phase], terms, compute_norms(gradients, JSIA_GROUPS))


@pytest.mark.parametrize("phase", ["feature_warmup", "pixel_warmup"])
def test_aligngan_warmup(run_step, phase):
    reference, terms, (gradients,) = run_step("aligngan", phase)
    assert_matches(reference[phase], terms, compute_norms(gradients, aligngan_groups("warmup_rgb", "warmup_ir")))


def test_aligngan_joint(run_step):
    reference, terms, (of_features, of_pixels) = run_step("aligngan", "joint")
    feature_terms = {name: terms.pop(f"feature_{name}") for name in reference["joint_feature"]["losses"]}
    assert_matches(
        reference["joint_feature"], feature_terms, compute_norms(of_features, aligngan_groups("rgb", "joint"))
    )
    assert_matches(reference["joint_pixel"], terms, compute_norms(of_pixels, aligngan_groups("rgb", "joint")))


def test_agw(run_step):
    reference, terms, (gradients,) = run_step("agw", "identity")
    assert_matches(reference["step"], terms, compute_norms(gradients, AGW_GROUPS))


@pytest.mark.parametrize("method", ["jsia", "aligngan", "agw"])
def test_features(release, method, device):
    path, reference, batches = release(method)
    model = load_model(path, device)
    for name, images, modality in zip(("reid_rgb", "reid_ir"), batches["reid"], Modality, strict=False):
        features = model.embed(images.permute(0, 2, 3, 1).cpu().numpy(), modality, color_order="rgb")
        expected = reference["features"][name]
        if method == "jsia":  # its release normalises only when it compares
            raw = model.network.describe(images, modality).cpu().numpy()
            np.testing.assert_allclose(features, raw / np.linalg.norm(raw, axis=1, keepdims=True), atol=1e-6)
            features = raw
        np.testing.assert_allclose(features[:, :8], expected["first8"], rtol=0, atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(features, axis=1), expected["norm"], rtol=1e-5)
