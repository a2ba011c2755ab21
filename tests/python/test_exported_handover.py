"""Parts of an exported program that only PyTorch can run."""

import copy

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, hints_wrapper, out_dtype

import tiercel
from compare import counting
from exporting import command, rewritten, save


@torch.library.custom_op("handover::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


def transforms(x):
    squares = torch.vmap(lambda row: row.dot(row) * row.shape[0])(x.sin())
    return squares + 1, torch.func.jacfwd(torch.tanh)(squares)


def effects(x):
    total = x * 2
    accumulate(total[1], x[0])
    return torch.linalg.inv(x), torch.linalg.cholesky(x @ x.T), total


def higher_order_ops(x):
    small = x.to(torch.int8)
    return (
        associative_scan(lambda a, b: a + b, x, 0),
        hints_wrapper(lambda a: a + 1, (x,), {}, hints={"outer": True}),
        out_dtype(torch.ops.aten.mm.default, torch.int32, small, small),
    )


def other_dtypes(x):
    return x.abs().to(torch.uint16), x.to(torch.float8_e4m3fn).float(), x.to_sparse().to_dense()


@pytest.mark.parametrize(
    ("fn", "decomposed"), [(transforms, False), (effects, True), (higher_order_ops, False), (other_dtypes, False)]
)
def test_the_rest_of_the_program_is_compiled_around_them(fn, decomposed, tmp_path):
    x = torch.randn(3, 3) + 4 * torch.eye(3)
    path = save(tmp_path / "f.pt2", fn, x, decomposed=decomposed)
    loaded, want = tiercel.load(path), torch.export.load(path).module()(x)
    with counting() as gained:
        for _ in range(3):
            torch.testing.assert_close(loaded(x), want)
    assert gained.calls["baseline"] == 2
    refusal = command("run", path, code=1).stderr
    assert "that Tiercel lacks" in refusal
    assert all(name in refusal for name in gained.host_ops if not name.startswith("aten."))


def test_an_effect_still_raises(tmp_path):
    loaded = tiercel.load(save(tmp_path / "f.pt2", lambda x: torch.linalg.inv(x), torch.eye(2), decomposed=True))
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        loaded(torch.zeros(2, 2))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = nn.Buffer(torch.randint(99, (4, 3)).to(torch.uint32).T[1:, 1:])
        self.small = nn.Buffer(torch.randn(3).to(torch.float8_e5m2))

    def forward(self, z):
        before = self.counts.float()
        return (
            before * 2,
            self.counts.copy_((before + z.float()).to(torch.uint32)).clone(),
            z.float() + self.small.float(),
        )


@pytest.mark.parametrize("decomposed", [False, True])
def test_weights_inputs_and_outputs_of_dtypes_that_tiercel_lacks(decomposed, tmp_path):
    model, z = Counting(), torch.arange(3).to(torch.uint32)
    path = save(tmp_path / "f.pt2", copy.deepcopy(model), z, decomposed=decomposed)
    loaded = tiercel.load(path)
    for _ in range(3):
        torch.testing.assert_close(loaded(z), model(z))
    for wrong in (z.float(), z[:1]):
        with pytest.raises(RuntimeError, match="mismatch"):
            loaded(wrong)
    with pytest.raises(RuntimeError, match="a tensor with float8_e5m2, a tensor with uint32"):
        tiercel.load(path, {"fallback": False})


@pytest.fixture(scope="module")
def looking_up(tmp_path_factory):
    def fn(table, places):
        return torch.vmap(lambda row, place: row.gather(0, place))(table, places)

    return save(tmp_path_factory.mktemp("vmap") / "f.pt2", fn, torch.eye(2), torch.tensor([[0], [1]]))


def test_an_error_inside_a_transform_leaves_it(looking_up):
    loaded = tiercel.load(looking_up)
    with pytest.raises((RuntimeError, IndexError), match="out of bounds"):
        loaded(torch.eye(2), torch.tensor([[0], [7]]))
    assert not torch._C._are_functorch_transforms_active()
    assert loaded(torch.eye(2), torch.tensor([[0], [0]])).tolist() == [[1], [0]]


@pytest.mark.parametrize("target", ["os.getcwd", "torch.load", "torch.ops.load_library", "_operator.attrgetter"])
def test_a_file_names_no_other_function_inside_a_transform(looking_up, target):
    def edit(model):
        next(node for node in model["graph_module"]["graph"]["nodes"] if "gather" in node["target"])["target"] = target

    with pytest.raises(RuntimeError, match=f"{target} is not an op"):
        tiercel.load(rewritten(looking_up, {"models/model.json": edit}))(torch.eye(2), torch.tensor([[0], [1]]))
