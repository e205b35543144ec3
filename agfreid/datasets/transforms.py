"""Augmentations of a whole batch, on its device.

Each maps (n, 3, height, width) RGB, uint8 or floats in [0, 1], to the same shape, and leaves its input unchanged.
Random numbers come from torch's generator on that device, and nothing is read back from a GPU.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from agfreid.config.building import build
from agfreid.registry import TRANSFORMS
from agfreid.utils.errors import UserError
from agfreid.utils.pixels import (
    GRAY_WEIGHTS,
    IMAGENET_MEAN,
    IMAGENET_STD,
    MAX_SIDE,
    make_channel_tensor,
    to_float,
    to_grayscale,
)


@TRANSFORMS.register_module()
class RandomFlip:
    """Flip each image horizontally with probability 0.5."""

    def __call__(self, images: Tensor) -> Tensor:
        return _flip_selected(images, torch.rand(len(images), device=images.device) < 0.5)


def _flip_selected(images: Tensor, selected: Tensor) -> Tensor:
    if not _indexes_on_host(images):
        return torch.where(selected[:, None, None, None], images.flip(3), images)
    flipped = images.clone(memory_format=torch.channels_last)
    for image in itertools.compress(flipped.permute(0, 2, 3, 1).numpy(), selected.tolist()):
        cv2.flip(image, 1, dst=image)  # several times as fast as torch on interleaved channels
    return flipped


def _indexes_on_host(images: Tensor) -> bool:
    """A CPU is faster when it touches only the selected pixels. A GPU needs static shapes, so it uses masks."""
    return images.is_cpu


@TRANSFORMS.register_module()
class RandomCrop:
    """Pad each side with `padding` pixels, then crop back to the original size.

    Args:
        symmetric: Pad with the mirrored image, edge pixel included, instead of with black.
    """

    def __init__(self, padding: int, symmetric: bool = False) -> None:
        self.padding = padding
        self.symmetric = symmetric

    def __call__(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        padded = self._pad_pixels(images.permute(0, 2, 3, 1)).flatten(2)
        corners = torch.randint(2 * self.padding + 1, (count, 2), device=images.device)
        windows = padded.unfold(1, height, 1).unfold(2, width * channels, channels)  # a view of every possible crop
        if _indexes_on_host(images):
            crops = torch.stack([windows[index, top, left] for index, (top, left) in enumerate(corners.tolist())])
        else:
            crops = windows[torch.arange(count, device=images.device), corners[:, 0], corners[:, 1]]
        return crops.unflatten(2, (width, channels)).permute(0, 3, 1, 2)

    def _pad_pixels(self, pixels: Tensor) -> Tensor:
        if not self.symmetric:
            return F.pad(pixels, (0, 0, *[self.padding] * 4))
        for dim in (2, 1):
            length = pixels.shape[dim]
            indices = torch.arange(-self.padding, length + self.padding, device=pixels.device) % (2 * length)
            pixels = pixels.index_select(dim, indices.minimum(2 * length - 1 - indices))
        return pixels


@TRANSFORMS.register_module()
class RandomErasing:
    """Fill one random rectangle of an image.

    Args:
        probability: The probability that an image is erased.
        area: The range of the rectangle's area, as a fraction of the image.
        aspect: The aspect ratio is uniform in [aspect, 1 / aspect].
        fill: The color in ImageNet-normalized units, since the releases erase after normalizing.
        log_aspect: The logarithm of the aspect ratio is uniform instead, as in torchvision.
        noise: Add standard normal noise, in the same units as `fill`, to each erased value.
    """

    ATTEMPTS = 100

    def __init__(
        self,
        probability: float = 0.5,
        area: tuple[float, float] = (0.02, 0.4),
        aspect: float = 0.3,
        fill: tuple[float, float, float] = (0, 0, 0),
        log_aspect: bool = False,
        noise: bool = False,
    ) -> None:
        self.probability = probability
        self.area = area
        self.aspect = aspect
        self.log_aspect = log_aspect
        self.noise = noise
        self.color = tuple(m + s * f for m, s, f in zip(IMAGENET_MEAN, IMAGENET_STD, fill, strict=True))

    def __call__(self, images: Tensor) -> Tensor:
        boxes = self._sample_boxes(images)
        erased = to_float(images) if images.dtype == torch.uint8 else images.clone()
        color = make_channel_tensor(self.color, erased)[0]
        std = make_channel_tensor(IMAGENET_STD, erased)[0] if self.noise else None

        def make_fill(region: Tensor) -> Tensor:
            return color if std is None else color + std * torch.randn_like(region)

        if _indexes_on_host(images):
            for image, (top, left, bottom, right) in zip(erased, boxes.tolist(), strict=True):
                image[:, top:bottom, left:right] = make_fill(image[:, top:bottom, left:right])
            return erased
        top, left, bottom, right = boxes[:, :, None, None, None].unbind(1)
        y = torch.arange(images.shape[2], device=images.device)[:, None]
        x = torch.arange(images.shape[3], device=images.device)
        return torch.where(((y >= top) & (y < bottom)) & ((x >= left) & (x < right)), make_fill(erased), erased)

    def _sample_boxes(self, images: Tensor) -> Tensor:
        """Return (n, 4) integers: top, left, bottom, right. The box of an image that is not erased is empty."""
        count, _, height, width = images.shape
        device = images.device
        area = torch.empty(count, self.ATTEMPTS, device=device).uniform_(*self.area) * height * width
        if self.log_aspect:
            aspect = self.aspect ** torch.empty_like(area).uniform_(-1, 1)
        else:
            aspect = torch.empty_like(area).uniform_(self.aspect, 1 / self.aspect)
        sides = torch.stack([area * aspect, area / aspect], dim=2).sqrt().round()
        margins = torch.stack([height - sides[..., 0], width - sides[..., 1]], dim=2)
        fits, attempt = (margins > 0).all(2).max(1)
        indices = torch.arange(count, device=device)
        corners = (torch.rand(count, 2, device=device) * (margins[indices, attempt] + 1)).long()
        selected = fits & (torch.rand(count, device=device) < self.probability)
        return torch.cat([corners, corners + sides[indices, attempt].long()], dim=1) * selected[:, None]


@TRANSFORMS.register_module()
class RandomChannels:
    """Remove the color of random images.

    Args:
        single: The probability of replacing all three channels by a random one.
        grey: The probability of replacing them by the grayscale image.
        normalised: Equalize the channels after ImageNet normalization, as CAJ does, instead of before it.
    """

    def __init__(self, single: float = 0.0, grey: float = 0.0, normalised: bool = False) -> None:
        if min(single, grey) < 0 or single + grey > 1:
            raise ValueError(f"`single` and `grey` are probabilities with a sum of at most 1; got {single} and {grey}")
        probabilities = torch.tensor([single / 3] * 3 + [grey, 1 - single - grey]).clamp(min=0)
        sources = torch.cat([torch.eye(3), torch.tensor([GRAY_WEIGHTS])])
        mixes = torch.cat([sources[:, None].expand(-1, 3, -1), torch.eye(3)[None]])  # (choice, out, in)
        shifts = torch.zeros(5, 3)
        if normalised:
            mean, std = torch.tensor(IMAGENET_MEAN), torch.tensor(IMAGENET_STD)
            mixes = std[:, None] * mixes / std
            shifts = mean - mixes @ mean
        self.tables = [probabilities, mixes, shifts]

    def __call__(self, images: Tensor) -> Tensor:
        self.tables = [table.to(images.device) for table in self.tables]  # copies on the first call only
        probabilities, mixes, shifts = self.tables
        choice = torch.multinomial(probabilities, len(images), replacement=True)
        run_length = math.gcd(images.shape[3], 4)  # pixels per product: a 3x3 product leaves most vector lanes idle
        mix = torch.kron(torch.eye(run_length, device=images.device)[None], mixes[choice].mT.contiguous())
        pixels = to_float(images).permute(0, 2, 3, 1)
        shift = shifts[choice].repeat(1, run_length)[:, None]
        mixed = torch.baddbmm(shift, pixels.reshape(len(images), -1, 3 * run_length), mix)
        return mixed.view(pixels.shape).permute(0, 3, 1, 2)


@TRANSFORMS.register_module()
class RandomHue:
    """Rotate each image's HSV hue by a uniform fraction of a turn in [-max_shift, max_shift]."""

    def __init__(self, max_shift: float = 0.5) -> None:
        if not 0 <= max_shift <= 0.5:
            raise ValueError(f"`max_shift` must be in [0, 0.5]; got {max_shift}")
        self.max_shift = max_shift

    def __call__(self, images: Tensor) -> Tensor:
        red, green, blue = to_float(images).contiguous().split(1, dim=1)
        value = red.maximum(green).maximum(blue)
        chroma = value - red.minimum(green).minimum(blue)
        hue = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
        hue = torch.where(value == red, green - blue, hue) / chroma.clamp(min=1e-12)  # in sixths of a turn
        hue += 6 * _sample_per_image(images, -self.max_shift, self.max_shift)
        phases = (hue + make_channel_tensor((5, 3, 1), hue)) % 6
        return (value - chroma * phases.minimum(4 - phases).clamp(0, 1)).contiguous(memory_format=torch.channels_last)


def _sample_per_image(images: Tensor, low: float, high: float) -> Tensor:
    """Return uniform numbers of shape (n, 1, 1, 1)."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)


@TRANSFORMS.register_module()
class RandomBrightnessContrast:
    """Scale each image's brightness and its contrast, in random order, by uniform factors in 1 ± the arguments."""

    def __init__(self, brightness: float = 0.3, contrast: float = 0.3) -> None:
        if not (0 <= brightness <= 1 and 0 <= contrast <= 1):
            raise ValueError(f"`brightness` and `contrast` must be in [0, 1]; got {brightness} and {contrast}")
        self.brightness = brightness
        self.contrast = contrast

    def __call__(self, images: Tensor) -> Tensor:
        brightness = _sample_per_image(images, 1 - self.brightness, 1 + self.brightness)
        contrast = _sample_per_image(images, 1 - self.contrast, 1 + self.contrast)
        is_brightness_first = _sample_per_image(images, 0, 1) < 0.5
        pixels = (to_float(images) * brightness.where(is_brightness_first, 1)).clamp_(0, 1)
        mean = to_grayscale(pixels.mean((2, 3), keepdim=True))
        pixels = torch.lerp(mean, pixels, contrast).clamp_(0, 1)
        return pixels.mul_(brightness.where(~is_brightness_first, 1)).clamp_(0, 1)


@TRANSFORMS.register_module()
class RandomSaturation:
    """Scale each image's difference from its grayscale version by a uniform factor in 1 ± `saturation`."""

    def __init__(self, saturation: float = 0.5) -> None:
        if not 0 <= saturation <= 1:
            raise ValueError(f"`saturation` must be in [0, 1]; got {saturation}")
        self.saturation = saturation

    def __call__(self, images: Tensor) -> Tensor:
        pixels = to_float(images)
        factors = _sample_per_image(images, 1 - self.saturation, 1 + self.saturation)
        return torch.lerp(to_grayscale(pixels), pixels, factors).clamp_(0, 1)


@TRANSFORMS.register_module()
class RandomGaussianBlur:
    """Blur each image, with reflect padding.

    Args:
        kernel_size: The odd side of the kernel, in pixels.
        sigma: The range of the uniform standard deviation, in pixels.
    """

    def __init__(self, kernel_size: int = 21, sigma: tuple[float, float] = (0.1, 3.0)) -> None:
        if not (isinstance(kernel_size, int) and 0 < kernel_size < MAX_SIDE and kernel_size % 2):
            raise ValueError(f"`kernel_size` must be an odd integer from 1 to {MAX_SIDE - 1}; got {kernel_size!r}")
        if len(sigma) != 2 or not 0 < sigma[0] <= sigma[1]:
            raise ValueError(f"`sigma` must be a positive range (low, high); got {sigma}")
        self.radius = kernel_size // 2
        self.sigma = sigma

    def __call__(self, images: Tensor) -> Tensor:
        count, channels, height, width = images.shape
        if self.radius >= min(height, width):
            raise UserError(
                f"RandomGaussianBlur has kernel_size={2 * self.radius + 1}, which needs image sides above "
                f"{self.radius}; got {(height, width)}. Lower `kernel_size`, or raise the batch's `size`."
            )
        offsets = torch.arange(-self.radius, self.radius + 1, device=images.device)
        kernels = (-0.5 * (offsets / _sample_per_image(images, *self.sigma)).square()).softmax(3)
        kernels = kernels.masked_fill(kernels < 1e-12, 0)  # subnormal products are slow on a CPU
        kernels = kernels.expand(-1, channels, -1, -1).reshape(count * channels, 1, 1, -1)
        planes = F.pad(to_float(images).reshape(1, -1, height, width), [self.radius] * 4, "reflect")
        for weight in (kernels, kernels.mT):
            planes = F.conv2d(planes, weight, groups=count * channels)
        return planes.reshape(images.shape)


@TRANSFORMS.register_module()
class RandomChoice:
    """Apply one of `transforms`, a list of configs, to each image, with equal probability."""

    def __init__(self, transforms: Sequence[Mapping[str, Any]]) -> None:
        if not isinstance(transforms, list | tuple) or not transforms:
            raise ValueError(f"`transforms` must be a list of at least one config; got {transforms!r}")
        self.transforms = [build(TRANSFORMS, "RandomChoice.transforms", cfg) for cfg in transforms]

    def __call__(self, images: Tensor) -> Tensor:
        choices = torch.randint(len(self.transforms), (len(images), 1, 1, 1), device=images.device)
        result = to_float(self.transforms[0](images))
        for index, transform in enumerate(self.transforms[1:], 1):
            result = torch.where(choices == index, to_float(transform(images)), result)
        return result
