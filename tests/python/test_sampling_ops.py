"""Grid sampling, antialiased resizing and fractional pooling, against eager."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from compare import check, check_gradients

PADDINGS = ("zeros", "border", "reflection")
MODES = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]


def in_every_way(mode):
    ways = list(itertools.product(PADDINGS, (False, True)))
    return lambda x, grid: [F.grid_sample(x, grid, mode, padding, corners) for padding, corners in ways]


@pytest.mark.parametrize(("dims", "mode"), MODES)
def test_grid_sample_inside_outside_and_at_no_number(dims, mode):
    x, grid = torch.randn(2, 3, *(5, 1, 4)[-dims:]), torch.rand(2, *(2, 3, 7)[-dims:], dims) * 6 - 3
    grid.view(-1)[:3:2] = math.nan
    grid.view(-1)[7], grid.view(-1)[12] = math.inf, -math.inf
    check(in_every_way(mode), x.transpose(2, 3), grid)


@pytest.mark.parametrize("dims", [2, 3])
def test_the_nearest_pixel_is_eagers_on_the_lines_between_pixels(dims):
    sides = (3, 7, 13)[-dims:]
    x = torch.arange(math.prod(sides), dtype=torch.float32).view(1, 1, *sides)
    steps = torch.arange(-78, 79)
    grid = torch.stack([torch.cat([steps / side, steps / (side - 1)]) for side in reversed(sides)], -1)
    check(in_every_way("nearest"), x, grid.view(*[1] * dims, -1, dims), exact=True)


@pytest.mark.parametrize(("dims", "mode"), [(2, "bilinear"), (2, "bicubic"), (3, "bilinear")])
def test_gradients_of_a_spatial_transformer(dims, mode):
    def fn(x, theta):
        return F.grid_sample(x, F.affine_grid(theta, x.shape, False), mode, "reflection", False)

    x, theta = torch.randn(2, 3, *(3, 4, 5)[-dims:]).double(), torch.randn(2, dims, dims + 1).double()
    check_gradients(fn, x.requires_grad_(), theta.requires_grad_(), tolerance=1e-12)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiasing_shrinks_and_grows(mode):
    def fn(x):
        ways = [{"size": (5, 31)}, {"size": (1, 3), "align_corners": True}, {"scale_factor": (1, 0.37)}]
        return [F.interpolate(x, mode=mode, antialias=True, **way) for way in ways]

    x = torch.randn(2, 3, 17, 19)
    x[0, 0, 8, 9] = math.nan
    check(fn, x.contiguous(memory_format=torch.channels_last))
    check_gradients(fn, torch.randn(1, 2, 17, 19, requires_grad=True))


@pytest.mark.parametrize("dims", [2, 3])
def test_fractional_pooling_picks_eagers_elements(dims):
    pool = getattr(F, f"fractional_max_pool{dims}d")
    x = torch.randint(4, (2, 3, *(7, 9, 11)[-dims:])).float()
    x[x == 3] = math.nan
    samples = torch.rand(2, 3, dims)
    check(lambda x, at: pool(x, 2, (3, 4, 7)[-dims:], return_indices=True, _random_samples=at), x, samples, exact=True)
