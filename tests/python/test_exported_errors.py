"""Files and inputs that an exported program must refuse, each with its cause."""

import random
import zipfile

import pytest
import torch
from torch import nn
from torch.export import Dim

import tiercel
from compare import counting
from exporting import command, rewritten, save


class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(3))

    def forward(self, x, more, *, twice):
        return x.sum(0) + more["y"].sum(0) + more["z"].sum(0) + self.bias * (2 if twice else 1)


def arguments(rows=4, **changes):
    return torch.ones(rows, 3), {"y": torch.ones(rows, 3), "z": torch.ones(2 * rows + 1, 3)} | changes


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    rows = Dim("rows", min=3, max=9)
    dynamic = {"x": {0: rows}, "more": {"y": {0: rows}, "z": {0: 2 * rows + 1}}, "twice": None}
    return save(tmp_path_factory.mktemp("exported") / "sum.pt2", Sum(), *arguments(), twice=True, dynamic=dynamic)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        (arguments(10), {}, r"x.shape\[0\] must be at least 3 and at most 9, but is 10"),
        (arguments(2), {}, r"x.shape\[0\] must be at least 3 and at most 9, but is 2"),
        (arguments(y=torch.ones(5, 3)), {}, r"more.y.shape\[0\] must be 4, to match x.shape\[0\], but is 5"),
        (arguments(z=torch.ones(8, 3)), {}, r"more.z.shape\[0\] must be 9, to match x.shape\[0\], but is 8"),
        (arguments(y=torch.ones(4, 2)), {}, r"more.y.shape\[1\] must be 3, but is 2"),
        (arguments(y=torch.ones(4, 3).double()), {}, r"more.y must be float32\[s\d+, 3\], but is a float64\[4, 3\]"),
        (arguments(y=torch.ones(4)), {}, r"more.y must be float32\[s\d+, 3\], but is a float32\[4\]"),
        (arguments(y=3), {}, r"more.y must be float32\[s\d+, 3\], but is 3"),
        (arguments(w=3), {}, 'more has the key "w"'),
        (arguments()[:1], {}, "the input more is missing"),
        ((torch.ones(4, 3), {"y": torch.ones(4, 3)}), {}, "the input more.z is missing"),
        ((torch.ones(4, 3), [1]), {}, "more must be a dict"),
        (
            (*arguments(), True),
            {},
            "expected 2 positional arguments, but got 3; these were exported as keywords: twice",
        ),
        (arguments(), {"twice": False}, "twice was exported as the constant True, but is False"),
        (arguments(), {"thrice": True}, "no input named thrice; the inputs are x, more, twice"),
        (arguments(), {"x": 1}, "x is given twice"),
    ],
)
def test_wrong_inputs(path, args, kwargs, message):
    loaded = tiercel.load(path)
    with pytest.raises((TypeError, ValueError), match=message):
        loaded(*args, **kwargs)
    assert loaded(*arguments(9)).tolist() == [37, 37, 37]


@pytest.mark.parametrize("wrap", [lambda x: ((x,), {}), lambda x: ((), {"x": x})])
def test_what_tracing_assumed_is_checked(tmp_path, wrap):
    def fn(*xs, **named):
        (x,) = (*xs, *named.values())
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    args, kwargs = wrap(example := torch.zeros(6))
    free = torch.export.ShapesCollection()
    free[example] = {0: Dim.AUTO}
    loaded = tiercel.load(save(tmp_path / "f.pt2", fn, *args, dynamic=free, **kwargs))
    args, kwargs = wrap(torch.zeros(9))
    assert loaded(*args, **kwargs).tolist() == [1] * 9
    args, kwargs = wrap(torch.zeros(7))
    with pytest.raises(AssertionError, match=r"not like those that the program was exported for.*% 3\) == 0"):
        loaded(*args, **kwargs)


def test_missing_ops_are_listed_together_or_run_in_pytorch(tmp_path):
    def fn(x):
        return torch.linalg.matrix_exp(x) + torch.linalg.qr(x)[0] + torch.special.airy_ai(x)

    x = torch.rand(3, 3) + 1
    path = save(tmp_path / "f.pt2", fn, x)
    ops = ", ".join(f"aten.{name}.default" for name in ("linalg_matrix_exp", "linalg_qr", "special_airy_ai"))
    listed = f"f needs 3 ops that Tiercel lacks: {ops}"
    assert command("run", path, code=1).stderr == f"tiercel: {listed}\n"
    with pytest.raises(RuntimeError, match=listed):
        tiercel.load(path, {"fallback": False})
    with counting() as gained:
        torch.testing.assert_close(tiercel.load(path)(x), fn(x))
    assert len(gained.host_ops) == 3


def set_target(target):
    return {"models/model.json": lambda model: model["graph_module"]["graph"]["nodes"][-1].update(target=target)}


@pytest.mark.parametrize("target", ["os.getcwd", "os.path.join", "builtins.getattr", "torch.ops.mine.op.default", "f"])
def test_a_file_names_ops_and_no_other_function(path, target):
    with pytest.raises(RuntimeError, match=f"an op that Tiercel lacks: {target.removeprefix('torch.ops.')}"):
        tiercel.load(rewritten(path, set_target(target)))


def test_a_guard_that_is_not_arithmetic_is_not_run(path):
    edited = rewritten(path, {"models/model.json": lambda model: model.update(guards_code=["L['x'].zero_().any()"])})
    with pytest.warns(RuntimeWarning, match=r"assumes that x.zero_\(\).any\(\), which Tiercel cannot check"):
        assert tiercel.load(edited)(*arguments()).tolist() == [17, 17, 17]


def edit_bias(**changes):
    def edit(config):
        entry = config["config"]["bias"]
        (entry if "use_pickle" in changes else entry["tensor_meta"]).update(changes)

    return {"weights_config.json": edit}


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"archive_format": None}, "not one that torch.export.save wrote"),
        ({"byteorder": b"big"}, "big-endian"),
        ({"models/model.json": None}, "no exported program"),
        ({"models/model.json": b'{"graph'}, "damaged.*parse error"),
        ({"models/model.json": lambda model: model["schema_version"].update(major=9)}, "schema has version 9"),
        ({"models/model.json": lambda model: model.pop("graph_module")}, "damaged.*graph_module"),
        ({"weight_0": None}, "lacks data/weights/weight_0"),
        ({"weight_0": b"1234"}, "bias needs 12 bytes, but has 4"),
        ({"weight_0": b""}, "bias has no data"),
        (edit_bias(use_pickle=True), "bias is a pickle, which Tiercel never runs"),
        (edit_bias(dtype=99), "a dtype that Tiercel lacks: number 99"),
        (edit_bias(strides=[{"as_int": 2**62}]), "impossible sizes or strides"),
        (edit_bias(storage_offset={"as_int": 1}), "needs 16 bytes"),
    ],
)
def test_damaged_archives(path, edits, message):
    with pytest.raises(ValueError, match=rf"edited\.pt2: .*{message}"):
        tiercel.load(rewritten(path, edits))


def test_truncated_and_foreign_files(path, tmp_path):
    def assert_refused(message):
        lines = command("run", file, code=1).stderr.splitlines()
        assert len(lines) == 1
        assert lines[0].startswith(f"tiercel: {file}: ")
        assert message in lines[0]

    file, whole = tmp_path / "model.pt2", path.read_bytes()
    assert_refused("No such file")
    with pytest.raises(FileNotFoundError):
        tiercel.load(file)
    with pytest.raises(ValueError, match="null byte"):
        tiercel.load(f"{path}\0.old")
    for contents, message in [
        (b"", "empty"),
        (b"\x08\x07onnx", "not a ZIP archive"),
        (whole[:40], "truncated"),
        (whole[:-30], "truncated"),
    ]:
        file.write_bytes(contents)
        assert_refused(message)
    torch.save(Sum().state_dict(), file)
    assert_refused("a pickle from torch.save")
    with zipfile.ZipFile(file, "w") as other:
        other.writestr("notes.txt", "hello")
    assert_refused("not one that torch.export.save wrote")


def test_no_damaged_byte_crashes_the_reader(path, tmp_path):
    source, whole, refused = random.Random(0), path.read_bytes(), 0
    for turn in range(400):
        damaged = bytearray(whole)
        damaged[source.randrange(len(whole))] = source.choice(b'0123456789-"a\xff')
        (file := tmp_path / f"{turn}.pt2").write_bytes(damaged)
        try:
            tiercel.load(file, {"fallback": False})(*arguments())
        except (ValueError, TypeError, RuntimeError, IndexError, AssertionError) as error:
            refused += "internal error" not in str(error) or -1000
    assert 50 < refused < 400
