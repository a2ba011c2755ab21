"""A .tir file does what the same text does in Python: to its result, and to every object that it is given."""

import collections
import copy
import dataclasses
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import tiercel
from compare import counting
from tiercel import _core

HEAD = Path(__file__).parents[2] / "examples" / "head.tir"


@pytest.fixture
def load(tmp_path):
    def from_text(text, **options):
        (path := tmp_path / "f.tir").write_text(textwrap.dedent(text).lstrip("\n"))
        return tiercel.load(path, options)

    return from_text


def in_python(text):
    scope = {"torch": torch, "arange": torch.arange, "relu": torch.relu}
    exec(textwrap.dedent(text), scope)
    return list(scope.values())[-1]


def snapshot(value, seen):
    """All that can be reached from a value, with each mutable thing numbered so that sharing shows."""
    if isinstance(value, tuple):
        return tuple(snapshot(item, seen) for item in value)
    if not isinstance(value, list | dict | torch.Tensor) and not hasattr(value, "__dict__"):
        return repr(value)
    if id(value) in seen:
        return seen[id(value)]
    seen[id(value)] = len(seen)
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    contents = value if isinstance(value, list | dict) else vars(value)
    return type(value), snapshot(tuple(contents.items() if isinstance(contents, dict) else contents), seen)


def outcome(fn, args):
    try:
        result = fn(*args)
    except (LookupError, AttributeError, AssertionError, ZeroDivisionError, TypeError, ValueError) as error:
        result = type(error).__name__
    return snapshot((result, args), {})


def assert_as_in_python(function, text, args, change=lambda step, *args: None, steps=8, tier="baseline"):
    """Both sides keep their own arguments from call to call."""
    theirs, reference = copy.deepcopy(args), in_python(text)
    with counting() as gained:
        for step in range(steps):
            change(step, *args)
            change(step, *theirs)
            assert outcome(function, args) == outcome(reference, theirs), step
    assert gained.calls.get(tier)
    assert not gained.host_ops
    return gained


def whole(*sizes):
    return torch.randint(-4, 5, sizes).float()


@pytest.mark.parametrize("kind", [SimpleNamespace, nn.Module])
def test_the_head_example_is_compiled_and_follows_its_objects(kind):
    me, head, reference = kind(), tiercel.load(HEAD), in_python(HEAD.read_text())
    me.rows, me.grid, me.total, me.w = 0, None, torch.zeros(()), nn.Parameter(whole(5, 3))
    twin, cfg = copy.deepcopy(me), {"b": (SimpleNamespace(scale=2),)}
    for step, rows in enumerate([4] * 4 + [6] * 4 + [4] * 4 + [7] * 12):
        x = whole(rows, 5)
        if step in (6, 10):
            cfg["b"][0].scale += 0.5
        if step == 14:
            me.w = twin.w = nn.Parameter(whole(5, 3))
        if step == 16:
            me.grid, twin.grid = torch.ones(7).long(), torch.ones(7).long()
        with counting() as gained:
            assert torch.equal(head(me, x, cfg), reference(twin, x, cfg))
        assert (me.rows, me.grid.tolist(), me.total.item()) == (twin.rows, twin.grid.tolist(), twin.total.item())
        assert step not in (3, 23) or (gained.calls, gained.host_ops) == ({"baseline": 1}, {})


STORES = """
def f(a, b, x):
    a.count += 1
    b.count *= 2
    a.log.append(b.count)
    b.last = x + a.count
    a.table["k"] = [b.last, a.log]
    del a.table["old"]
    a.table["old"] = a.log.pop(0)
    return a.count, b.last, len(a.log), "k" in b.table
"""


@pytest.mark.parametrize("shared", ["nothing", "the object", "a list"])
def test_stores_replay_in_order_when_objects_become_one(load, shared):
    def make():
        return SimpleNamespace(count=1, log=[7], table={"old": 0})

    function, reference, x = load(STORES), in_python(STORES), whole(3)
    assert_as_in_python(function, STORES, (make(), make(), x))
    for _ in range(3):
        a, b = make(), make()
        b.log = a.log if shared == "a list" else b.log
        args = (a, a if shared == "the object" else b, x)
        assert outcome(function, copy.deepcopy(args)) == outcome(reference, copy.deepcopy(args))


def test_a_tuple_does_not_freeze_what_it_holds(load):
    text = "def f(x, t):\n    return x * t[0][1].gain + t[1][-1] + t[2]['k']"

    def change(step, x, t):
        t[0][1].gain += step == 3
        t[1].extend([step] * (step == 5))
        t[2]["k"] += step == 7

    args = (whole(4), ((0, SimpleNamespace(gain=2)), [1], {"k": 3}))
    assert_as_in_python(load(text), text, args, change, steps=10)


class Doubling:
    def __setattr__(self, name, value):
        self.__dict__.setdefault("journal", []).append(name)
        self.__dict__[name] = value * 2


class Clamped:
    stored = 0
    level = property(lambda self: self.stored, lambda self, value: setattr(self, "stored", min(value, 3)))


@pytest.mark.parametrize("kind", [Doubling, Clamped])
def test_a_store_that_runs_code_keeps_its_function_interpreted(load, kind):
    text = "def f(o, x, n):\n    y = x + 1\n    o.level = n\n    return y * o.level"
    gained = assert_as_in_python(load(text), text, (kind(), whole(4), 5), tier="interpreter")
    assert set(gained.calls) == {"interpreter"}


def test_a_field_that_becomes_a_property(load):
    class Plain:
        pass

    function, o = load("def f(o, x):\n    o.v = 1\n    return x + o.v"), Plain()
    for _ in range(3):
        assert function(o, torch.zeros(1)).item() == 1
    Plain.v = property(lambda self: 9, lambda self, value: None)
    assert function(o, torch.zeros(1)).item() == 9


@dataclasses.dataclass(slots=True)
class Slotted:
    v: int


def test_other_kinds_of_object(load):
    function, x = load("def f(p, s, d, x):\n    s.v += 1\n    return x * p.a + p[1] + s.v + d['new']"), torch.ones(1)
    point, slotted, counts = collections.namedtuple("P", "a b")(2, 10), Slotted(0), collections.defaultdict(int)
    assert [function(point, slotted, counts, x).item() for _ in range(4)] == [13, 14, 15, 16]
    assert counts == {"new": 0}


PROGRAMS = [
    "for i in range(n):\n    x = x * 2 - i\nreturn x",
    "while x.abs().sum() < 90:\n    x = x.abs() * 2 + 1\n    if n == 3:\n        break\nreturn x",
    "for k, item in enumerate(items):\n    if k == 1:\n        continue\n    x = x + item\nreturn x, k",
    "out = []\nfor a, b in zip(items, reversed(items)):\n    out.append(x * a - b)\nreturn out, out[0]",
    "if n > 4 and not items or x.sum() > n:\n    return x\nelif 0 < n <= 2:\n    return -x\nreturn None",
    "items.append(n)\nitems[0], items[-1] = items[-1], items[0]\nreturn x + items.pop(1), items[1:]",
    "d = {'a': x, n: [x + 1]}\nd['b'] = d.get('c', n)\nreturn d, d['a'] is x",
    "y = z = x[n % 3] * 1\ny += 1\nreturn y, z, n // -2, n % -3, n / 4, n ** 2 if n else 0.5",
    "x.add_(1)\nitems.append(0)\nassert n != 5, 'five'\nx.add_(1)\nitems.append(1)\nreturn 6 // (n - 2)",
    "x.mul_(-1)\nreturn items[n]",
]


@pytest.mark.parametrize("body", PROGRAMS)
def test_control_flow_and_containers(load, body):
    text = "def f(x, items, box):\n    n = box.n\n" + textwrap.indent(body, "    ")

    def change(step, x, items, box):
        box.n = step // 3

    assert_as_in_python(load(text), text, (whole(3, 2), [1, 2, 3], SimpleNamespace()), change, steps=21)


def test_a_long_loop_shares_its_variants(load):
    function = load("def f(x, n: int):\n    for i in range(n):\n        x = x + i\n    return x")
    with counting() as gained:
        assert [function(torch.zeros(1), n).item() for n in (1000, 30)] == [499500, 435]
    assert gained.variants_compiled <= 4


def test_past_the_cap_on_variants_calls_still_succeed(load):
    function = load("def f(x):\n    return x + 1")
    with counting() as gained:
        for rank in list(range(12)) * 3:
            assert torch.equal(function(torch.zeros([1] * rank)), torch.ones([1] * rank))
    assert (gained.variants_compiled, gained.calls) == (8, {"baseline": 16, "interpreter": 20})


def test_a_size_that_has_changed_becomes_an_argument(load):
    function = load("def f(x, k):\n    return (x * k).sum(0)")
    with counting() as gained:
        for n in range(2, 30):
            assert function(torch.ones(n, 3), n / 2).tolist() == [n * n / 2] * 3
    assert (gained.variants_compiled, gained.calls["interpreter"]) == (1, 2)


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::-1], lambda a: a.astype(">f4")])
def test_numpy_arrays_go_in_and_come_out(load, view):
    function, array = (
        load("def f(a, k):\n    a += k\n    return a, a * 2"),
        view(np.arange(6, dtype="f4").reshape(2, 3)),
    )
    for _ in range(3):
        before = array.copy()
        same, doubled = function(array, k=np.int64(1))
        assert same is array
        assert (array.tolist(), doubled.tolist()) == ((before + 1).tolist(), (before * 2 + 2).tolist())


def test_gradients_flow_through_pytorch(load):
    function, x = load("def f(x):\n    return (x * x).sum()"), torch.tensor([1.0, 2.0], requires_grad=True)
    with torch.enable_grad(), counting() as gained:
        function(x).backward()
    assert x.grad.tolist() == [2, 4]
    assert gained.host_ops


@pytest.mark.parametrize(
    ("contents", "error", "message"),
    [
        (b"", SyntaxError, r"f\.tir, line 1.*'def'"),
        (b"def f(x):\n    return rellu(x)\n", SyntaxError, r"line 2, column 12.*no op named 'rellu'"),
        (b"def f(x):\n    return y\n", SyntaxError, r"line 2.*'y'"),
        (b"def f(x):\n    return " + b"(" * 5000, SyntaxError, r"line 2"),
        (b"def \xff\xff", ValueError, "not UTF-8"),
        (b"PK\x03\x04\xff\xff", ValueError, "truncated"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, contents, error, message):
    (tmp_path / "f.tir").write_bytes(contents)
    with pytest.raises(error, match=message):
        tiercel.load(tmp_path / "f.tir")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (tmp_path / "f.tir").write_text("# é\ndef f(x):\n\treturn x + 1", encoding=encoding, newline="\r\n")
    assert tiercel.load(tmp_path / "f.tir")(2) == 3


CALLS = """
def main(x, weights, log):
    for w in weights:
        x = layer(x, log=log, w=w)
    turn(x)
    return x + 1, log

def layer(x, w, log):
    log.append(x.shape[0])
    w.mul_(0.5)
    return relu(x @ w) + x

def turn(x):
    x.t_()
"""


def test_a_def_is_compiled_once_for_all_its_calls(load):
    def compiled_for(count):
        function, namespace = load(CALLS, tier="baseline"), {"relu": torch.relu}
        exec(CALLS, namespace)
        ours = torch.randn(3, 21), list(torch.randn(count, 21, 21) / 9), []
        theirs = copy.deepcopy(ours)
        with counting() as gained:
            for _ in range(3):
                torch.testing.assert_close((function(*ours), ours), (namespace["main"](*theirs), theirs))
        assert gained.calls["baseline"] >= 1
        return gained.kernels_compiled

    assert 0 < compiled_for(30) <= compiled_for(4)


def test_what_is_printed_of_several_defs_parses_back():
    text = str(_core.Graph.parse(CALLS))
    assert [line for line in text.splitlines() if line.startswith("def")][-1] == "def main(x, weights, log):"
    assert str(_core.Graph.parse(text)) == text


def test_a_def_hides_an_op_except_from_itself(load):
    function = load("def relu(x):\n    return relu(x) * 2\ndef f(x):\n    return relu(x) + x.relu()")
    assert function(torch.tensor([-1.0, 1])).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x): return f(x)", "line 1: f calls itself"),
        ("def f(x): return g(x)\ndef g(x): return f(x)", "line 2: f calls itself"),
        ("def g(x): return x\ndef f(x): return g(x, x)", "line 2: g takes 1 arguments, but got 2"),
        ("def g(x): return x\ndef f(x): return g(y=x)", "g lacks its argument 'x'"),
        ("def f(x): return x\ndef f(y): return y", "'f' is defined twice"),
        ("".join(f"def f{k}(x): return f{k + 1}(x)\n" for k in range(500)) + "def f500(x): pass", "100 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_faulty_calls(load, text, message):
    with pytest.raises(SyntaxError, match=message):
        load(text)


def test_an_expanded_tensor_is_filled_with_a_number_but_not_from_a_tensor(load):
    x, fn = torch.zeros(1).expand(5), load("def f(x, value):\n    x[:2] = value\n    return x")
    assert fn(x, 3).tolist() == [3] * 5
    with pytest.raises(RuntimeError, match="single memory location"):
        fn(x, torch.tensor(2.0))


def test_an_op_that_runs_in_pytorch_takes_one_int_for_a_list(load):
    x = torch.randn(200, 300).T  # So large and turned that PyTorch's kernel is the faster.
    assert torch.equal(load("def f(x):\n    return x.roll(3, 1)")(x), x.roll(3, 1))
    assert "aten.roll.default" in tiercel.stats()["host_ops"]
