"""Distances, products of vectors, and elimination on small matrices, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import linalg

import tiercel
from compare import COMPILED, assert_same, check, check_gradients, counting
from exporting import save

ORDERS = (0, 0.5, 1, 2, 3, math.inf)


def test_distances_of_every_order():
    def fn(x, y):
        return [(torch.cdist(x, y, p), F.pdist(y, p)) for p in ORDERS]

    x, y = torch.randint(3, (2, 3, 5)).double(), torch.randint(3, (9, 5)).double()
    check(fn, x, y)
    check_gradients(fn, x.requires_grad_(), y.requires_grad_(), tolerance=1e-12)


def test_many_rows_are_compared_by_a_product():
    """Far from 0, that loses the digits that subtracting would keep."""
    x = torch.randint(3, (26, 1)) + 8192.0
    assert not torch.equal(torch.cdist(x, x), (x - x.T).abs())
    check(lambda x: (torch.cdist(x, x), torch.cdist(x[:25], x[:25])), x, exact=True)


def test_cross_and_bilinear_products():
    def fn(x, y, weight):
        return linalg.cross(x, y[:1]), F.bilinear(x, y, weight)

    check_gradients(fn, *(torch.randn(sizes, requires_grad=True) for sizes in [(5, 3), (5, 3), (4, 3, 3)]))


def test_indices_of_triangles():
    ways = [(rows, columns, offset) for rows, columns in [(4, 6), (5, 2), (0, 3)] for offset in (-9, -1, 0, 2)]
    check(lambda x: [(torch.tril_indices(*way) + x, torch.triu_indices(*way) + x) for way in ways], torch.tensor(0))


def systems(x, y):
    positive = x @ x.mT + torch.eye(x.shape[-1])
    solutions = linalg.solve(x, y), linalg.solve_triangular(x, y, upper=True)
    return linalg.inv(x), linalg.det(x), *linalg.slogdet(x), *solutions, linalg.cholesky(positive)


@pytest.mark.parametrize("sizes", [(1, 1), (2, 2), (19, 3, 3), (2, 1, 8, 8)])
def test_small_matrices(sizes):
    args = torch.randn(sizes).double(), torch.randn(sizes[-1], 4).double()
    torch._dynamo.reset()
    compiled = torch.compile(systems, backend="tiercel", fullgraph=True, dynamic=False, options={"fallback": False})
    with counting() as gained:
        for _ in range(3):
            assert_same(compiled, systems, args)
    assert COMPILED in gained.calls


def test_a_singular_matrix_raises_eagers_error_and_the_next_is_native_again():
    compiled = torch.compile(lambda x: linalg.inv(x), backend="tiercel", fullgraph=True)
    for _ in range(3):
        with pytest.raises(linalg.LinAlgError, match="singular"):
            compiled(torch.ones(2, 2))
        with counting() as gained:
            assert compiled(torch.eye(2) * 2).tolist() == [[0.5, 0], [0, 0.5]]
        assert not gained.host_ops


@pytest.mark.parametrize("decomposed", [False, True])
def test_exported_forms_need_no_pytorch(tmp_path, decomposed):
    def fn(x, y, image, ids):
        grid = F.affine_grid(x[:, :2], image.shape, align_corners=False)
        return (
            *systems(x, y),
            torch.cdist(x, x),
            F.pdist(y),
            torch.cross(x, x.mT, 1),
            F.grid_sample(image, grid, align_corners=False),
            F.interpolate(image, scale_factor=0.6, mode="bicubic", antialias=True),
            F.embedding_bag(ids, y, padding_idx=0),
            y.histc(4),
        )

    args = *(torch.randn(sizes).double() for sizes in [(2, 3, 3), (3, 4), (2, 1, 5, 6)]), torch.randint(3, (4, 2))
    loaded = tiercel.load(save(tmp_path / "model.pt2", fn, *args, decomposed=decomposed), {"fallback": False})
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(tuple(loaded(*args)), fn(*args))
    assert COMPILED in gained.calls
