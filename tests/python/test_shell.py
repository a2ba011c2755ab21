"""The shell, reading a script: as the command, and inside Python."""

import io
import json
import types

import numpy as np
import pytest
import torch

import tiercel
from exporting import EXAMPLES, command, save


def said(script, *arguments):
    return command("shell", *arguments, script=script).stdout


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("tensor([[1, 2.5], [-30, nan]])", "tensor([[  1.0,   2.5],\n        [-30.0,   nan]])"),
        ("torch.tensor([True, False]), 1 / 4", "(tensor([ True, False]), 0.25)"),
        ("tensor(3, dtype=bfloat16)", "tensor(3., dtype=bfloat16)"),
        ("tensor([1e-7, 1e9])", "tensor([1.0000e-07, 1.0000e+09])"),
        ("arange(2000)", "tensor([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,))"),
        ("zeros(0, 3)", "tensor([], shape=(0, 3))"),
        ("arange(4).view(2, 1, 2).int()", "tensor([[[0, 1]],\n\n        [[2, 3]]], dtype=int32)"),
        ("ones(20)", "tensor([" + "1., " * 17 + "1.,\n        1., 1.])"),
        ("{'a': [1, None], 2: object(x=(3,))}", '{"a": [1, None], 2: object(x=(3,))}'),
        ("a = []\na.append(a)\na", "[...]"),
        ("x = rand(1000, dtype=bfloat16)\n0 <= x.min().item() < x.max().item() < 1", "True"),
        ("manual_seed(3)\nx = randn(5)\nmanual_seed(3)\nequal(x, randn((5,)))", "True"),
        ("x = randint(3, 5, [99])\nx.min().item(), x.max().item()", "(3, 4)"),
    ],
)
def test_making_and_printing_values(expression, text):
    assert said(expression) == text + "\n"


def test_a_script_has_blocks_blank_lines_and_late_binding():
    script = """\ufeff# Doubles.
def f(x):
\ty = g(x)

\treturn y * 2
"""
    assert "no op named 'g'" in command("shell", script=script, code=1).stderr
    rest = """x = zeros(2,
  dtype=int64)
for i in range(3):
    x[0] += i
if x[0] > 5:
    print('no')
else:
    print('f', f(x))
"""
    whole = "def g(x): return x\n" + script + rest + "def g(x):\n    return -x\nf(x)\nexit\n1"
    assert said(whole.replace("\n", "\r\n")) == "f tensor([6, 0])\ntensor([-6,  0])\n"


@pytest.mark.parametrize(
    ("line", "place", "message"),
    [
        ("x = x + rellu(x)", (4, 9), "there is no op named 'rellu'"),
        ("é = x + ones(7)", (4, 7), "do not broadcast"),
        ("x = f(x, x[:2])", (3, 14), "cannot be multiplied"),
        ("x = 1 + f(x)", (4, 9), "f: the input b is missing"),
        ("x = x[tensor([9])]", (4, 5), "index 9 is out of range"),
        ("x = randn('a')", (4, 5), 'expected a size, but got "a"'),
        ("x = load('absent.npy')", (4, 5), "absent.npy: No such file"),
        ("x = ones(1 << 45)", None, "out of memory"),
        ("def f(a, b):\n    return c\n    pass", (5, 12), "'c' is not defined"),
        ("def f(a, b):\n    a = 'b\n    x = 3", (5, 9), "the string does not end"),
        ("def r(a): return r(a)\nr(1)", (4, 18), "calls nest more than 100 deep"),
        (":time f(x, y)", (4, 12), "'y' is not defined"),
        (":guards g", (4, 9), "there is no function named 'g'"),
        (":tier fast", (4, 7), "the tier must be"),
        ("x = relu(x\n:wait", None, "expected ')'"),
        (":frobnicate", (4, 1), "there is no command"),
    ],
)
def test_an_error_points_at_its_place_and_keeps_the_state(line, place, message):
    script = f"x = ones(3)\ndef f(a, b):\n    return a @ b\n{line}\nf(x, x)"
    done = command("shell", script=script, code=1)
    first, *rest = done.stderr.splitlines()
    assert done.stdout == "tensor(3.)\n"
    assert message in first
    if place:
        assert first.startswith(f"error: line {place[0]}, column {place[1]}: ")
        assert rest == ["    " + script.split("\n")[place[0] - 1], " " * (3 + place[1]) + "^"]


HEAD = """x = ones(4, 3)
m = object(rows=0, w=ones(3, 2), total=zeros([]))
cfg = {"b": [object(scale=2.0)]}
for turn in range(3):
    y = head(m, x, cfg)
cfg["b"][0].scale = 5.0
y = head(m, x, cfg)
"""


@pytest.mark.parametrize(
    ("asked", "answers"),
    [
        ("m.total, m.rows", ["(tensor(48.), 4)"]),
        (":variants", ["head, variant 2: runs: 1 on interpreter, 1 on baseline; kernels: 2"]),
        (
            ":guards head",
            ["  x is float32[4, 3] with strides (3, 1)", 'last failed guard: cfg["b"][0].scale: expected 2.0, got 5.0'],
        ),
        (":effects", ["  writes to self.total\n  self.rows = 4\n  self.grid = a new tensor"]),
        (":explain", ["  guards:", "  effects:", "head.tir, line 6, column "]),
        (":graph", ["def head(self, x, cfg):"]),
        (":trace", ["matmul("]),
        (":loops", ["for i0 < 4"]),
        (":kernels", ["# "]),
        (":asm", ["vmulps"]),
        (":llvm", ["define "]),
        (":list", ["x: a float32[4, 3] tensor", "head(self, x, cfg)"]),
        (":stats", ["calls.interpreter: 3\ncalls.baseline: 1\n", "guard_failures: 2"]),
        (":tier optimized\n:time head(m, x, cfg)\n:wait", ["(the median of ", "last on the optimized tier"]),
        (":profile head(m, x, cfg)", ["GFLOP/s", "matmul"]),
        (":profile (x * 2).sum()", ["mul+sum"]),
        (":help", [":load FILE [as NAME]", "randn("]),
    ],
)
def test_commands(asked, answers):
    output = said(HEAD + asked, EXAMPLES / "head.tir")
    assert [answer for answer in answers if answer not in output] == []


def test_models_and_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    layer = torch.nn.Linear(3, 2)
    save("a model.pt2", layer, torch.ones(1, 3))
    np.save("x", np.ones((1, 3), "f4"))
    output = said(""":load a model.pt2 as net
save('t.safetensors', {'y': net(load('x.npy'))})
save('y.npy', load('t.safetensors')['y'])
:profile net()
:save trace.json""")
    assert output.startswith("net(input: float32[1, 3]) -> (0: float32[1, 2])\nnet gets seeded random inputs")
    np.testing.assert_allclose(np.load("y.npy"), layer(torch.ones(1, 3)), rtol=1e-5)
    assert any(event["name"] == "linear" for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"])


def test_inside_python_it_works_on_pythons_own_objects(monkeypatch, capsys):
    module = types.SimpleNamespace(rows=0, w=torch.nn.Parameter(torch.ones(3, 2)), total=torch.zeros(()))
    array, head = np.zeros(2, "f4"), tiercel.load(EXAMPLES / "head.tir")
    script = """y = f(m, ones(1, 3), {'b': [object(scale=2.0)]})
array[0] = 4
aten.special_airy_ai.default(1)
z = aten.special_airy_ai.default(y)
y"""
    monkeypatch.setattr("sys.stdin", io.StringIO(script))
    variables = tiercel.shell(m=module, array=array, f=head)
    output, errors = capsys.readouterr()
    assert (output, module.rows, array[0]) == ("tensor([12.])\n", 1, 4)
    assert errors.startswith("error: line 3, column 1: aten.special_airy_ai.default")
    torch.testing.assert_close(variables["z"], torch.special.airy_ai(torch.tensor([12.0])))
