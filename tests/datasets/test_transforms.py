import colorsys

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance
from scipy.ndimage import gaussian_filter
from torch.testing import assert_close
from torchvision.transforms.v2.functional import adjust_saturation

from agfreid.datasets.transforms import (
    RandomBrightnessContrast,
    RandomChannels,
    RandomChoice,
    RandomCrop,
    RandomErasing,
    RandomFlip,
    RandomGaussianBlur,
    RandomHue,
    RandomSaturation,
)
from agfreid.utils.pixels import normalize_imagenet


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(1, 256, (800, 3, 40, 20), dtype=torch.uint8).contiguous(memory_format=torch.channels_last)


def equal_rows(first, second):
    return ((first.float() - second.float()).abs() < 1e-4).flatten(1).all(1)


def test_half_are_mirrored(images):
    result = RandomFlip()(images)
    mirrored = equal_rows(result, images.flip(3))
    assert (mirrored ^ equal_rows(result, images)).all()
    assert mirrored.float().mean() == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("mode", ["constant", "symmetric"])
def test_crop_produces_exactly_the_padded_offsets(images, mode):
    result = RandomCrop(2, symmetric=mode == "symmetric")(images)
    padded = torch.from_numpy(np.pad(images.numpy(), [(0, 0), (0, 0), (2, 2), (2, 2)], mode))
    found = torch.stack([equal_rows(result, padded[..., y : y + 40, x : x + 20]) for y in range(5) for x in range(5)])
    assert (found.sum(0) == 1).all() and found.any(1).all()


def test_erasing_fills_one_rectangle_in_normalised_units(images):
    source = images / 255
    result = RandomErasing(area=(0.2, 0.4), fill=(0.5, 0.4, 0.3))(source)
    assert_close(source, images / 255)
    erased = (result != source).any(1)
    area = erased.sum((1, 2))
    assert_close(area, erased.any(1).sum(1) * erased.any(2).sum(1))
    assert (area > 0).float().mean() == pytest.approx(0.5, abs=0.06)
    assert area[area > 0].min() > 0.18 * 800 and area.max() < 0.43 * 800
    filled = normalize_imagenet(result).permute(0, 2, 3, 1)[erased]
    assert_close(filled, torch.tensor([0.5, 0.4, 0.3]).expand_as(filled))


@pytest.mark.parametrize("normalised", [False, True])
def test_channel_choices_and_their_chances(images, normalised):
    view = normalize_imagenet if normalised else lambda pixels: pixels
    source, result = view(images / 255), view(RandomChannels(3 / 4, 1 / 8, normalised)(images))
    grey = 0.2989 * source[:, :1] + 0.587 * source[:, 1:2] + 0.114 * source[:, 2:]
    shares = [equal_rows(result, choice).float().mean().item() for choice in (*source.split(1, 1), grey, source)]
    assert shares == pytest.approx([1 / 4, 1 / 4, 1 / 4, 1 / 8, 1 / 8], abs=0.05)
    assert sum(shares) == pytest.approx(1)


@pytest.mark.parametrize(
    "transform",
    [RandomFlip(), RandomCrop(3), RandomCrop(3, symmetric=True), RandomErasing(fill=(1, 2, 3))],
    ids=lambda t: type(t).__name__,
)
def test_masked_path_of_a_gpu_equals_the_indexed_path(transform, images, monkeypatch):
    torch.manual_seed(1)
    expected = transform(images)
    monkeypatch.setattr("agfreid.datasets.transforms._indexes_on_host", lambda images: False)
    torch.manual_seed(1)
    assert torch.equal(transform(images), expected)


@pytest.mark.parametrize(("log_aspect", "expected_fraction"), [(True, 0.5), (False, 0.77)])
def test_erasing_aspect_ratio_distribution(log_aspect, expected_fraction):
    torch.manual_seed(0)
    erased = RandomErasing(1, (0.1, 0.2), log_aspect=log_aspect)(torch.zeros(600, 3, 64, 64))[:, 0] > 0
    is_tall = erased.any(2).sum(1) > erased.any(1).sum(1)
    assert is_tall.float().mean() == pytest.approx(expected_fraction, abs=0.06)


def test_hue_rotation_matches_colorsys(images):
    source = images[:6, :, :5] / 255
    source[:, :, 0, 0] = 0.5  # gray has no hue
    torch.manual_seed(1)
    shifts = torch.empty(len(source)).uniform_(-0.5, 0.5).tolist()
    torch.manual_seed(1)
    for image, actual, shift in zip(source, RandomHue()(source), shifts, strict=True):
        hsv_pixels = [colorsys.rgb_to_hsv(*pixel) for pixel in image.flatten(1).T.tolist()]
        expected = [colorsys.hsv_to_rgb((hue + shift) % 1, saturation, value) for hue, saturation, value in hsv_pixels]
        assert_close(actual.flatten(1).T, torch.tensor(expected))


@pytest.mark.parametrize("on_host", [True, False])
def test_erasing_noise_is_standard_normal_after_normalization(images, on_host, monkeypatch):
    monkeypatch.setattr("agfreid.datasets.transforms._indexes_on_host", lambda images: on_host)
    result = RandomErasing(noise=True)(images)
    filled = normalize_imagenet(result).permute(0, 2, 3, 1)[(result != images / 255).any(1)]
    assert_close(filled.mean(0), torch.zeros(3), atol=0.02, rtol=0)
    assert_close(filled.T.cov(), torch.eye(3), atol=0.03, rtol=0)


def test_blur_matches_scipy(images):
    source = images[:4] / 255
    torch.manual_seed(1)
    sigmas = torch.empty(len(source)).uniform_(0.1, 3).tolist()
    torch.manual_seed(1)
    for image, actual, sigma in zip(source, RandomGaussianBlur()(source), sigmas, strict=True):
        assert_close(actual.numpy(), gaussian_filter(image.numpy(), sigma, mode="mirror", radius=10, axes=(1, 2)))


def test_brightness_and_contrast_match_pillow(images):
    source = images[:12]
    torch.manual_seed(1)
    draws = [torch.empty(len(source)).uniform_(*bounds).tolist() for bounds in [(0.7, 1.3), (0.4, 1.6), (0, 1)]]
    torch.manual_seed(1)
    results = RandomBrightnessContrast(0.3, 0.6)(source)
    for image, actual, brightness, contrast, order in zip(source, results, *draws, strict=True):
        expected = Image.fromarray(image.permute(1, 2, 0).numpy())
        steps = [(ImageEnhance.Brightness, brightness), (ImageEnhance.Contrast, contrast)]
        for enhancer, factor in steps if order < 0.5 else reversed(steps):
            expected = enhancer(expected).enhance(factor)
        np.testing.assert_allclose(255 * actual.permute(1, 2, 0), expected, atol=3)  # Pillow truncates each step


def test_choice_applies_one_transform_per_image(images):
    result = RandomChoice([{"type": "RandomCrop", "padding": 0}, {"type": "RandomChannels", "grey": 1}])(images)
    is_gray = (result.std(1) < 1e-6).flatten(1).all(1)
    assert (is_gray ^ ((result - images / 255).abs() < 1e-6).flatten(1).all(1)).all()
    assert is_gray.float().mean() == pytest.approx(0.5, abs=0.06)


def test_saturation_equals_torchvisions(images):
    source = images[:8] / 255
    torch.manual_seed(1)
    factors = torch.empty(len(source)).uniform_(0.5, 1.5).tolist()
    torch.manual_seed(1)
    expected = torch.stack(list(map(adjust_saturation, source, factors, strict=True)))
    assert_close(RandomSaturation()(source), expected, atol=1e-3, rtol=0)
