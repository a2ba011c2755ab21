"""Writes the first inputs and the dictionary of each fuzzer into a folder."""

import io
import json
import random
import re
import sys
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim

ROOT = Path(__file__).parents[2]

BODIES = [
    "return relu(x * k).sum(1, keepdim=True) + n",
    "a, (b, c) = x, x.chunk(2)\n  a[1:, None, ::2] += -b[0, 0] ** 2 // n\n  return a, [b, {'c': c}]",
    "t = ()\n  for j in range(1, n, 3):\n    t = t + (j,)\n    if j > 5: break\n  return x.new_ones(t)",
    "while n > 0 and not x.sum() < 0:\n    n -= 3\n    x = x.t() @ x if n % 2 else x[i]\n  return x",
    "d = {'a': [x, 1.5e3]}\n  d['a'].append(k)\n  del d['a'][0]\n  assert 0 < len(d) <= 2, 'no'\n  return d.items()",
    "if x.shape[0] is None: pass\n  elif n in (1, 2): return 0\n  else: x.add_(1)\n  return x.view(-1, 2)[i, ...]",
    "for j, (a, b) in enumerate(zip(x, reversed([1, 2]))):\n    n = n << 1 | j\n    continue\n  return max(n, 2) * 'a'",
    "return conv2d(x[None, None], ones(2, 1, 2, 2), None, [1, 1], [1, 1]).max_pool2d([2, 2]).flatten(1)",
    "return cat([x, x]).softmax(0).cumsum(1).to(bfloat16).sort(0)[0].as_strided([2, 2], [1, 2], 1)",
    "return einsum('ij,kj->ik', [x, x]).roll([1], [0]).repeat(2, 1).unfold(0, 2, 2), arange(0, n, 2), x.topk(2)",
    "return g(x, b=n) + g(x, 2)\ndef g(a, b):\n  return aten.constant_pad_nd.default(a, [b, -b]) + int(a[0, 0])",
]
TEXT_WORDS = """
def return if elif else while for in is not and or break continue assert del pass None True False inf nan ... ** // <<
>> == != <= >= += //= **= float32 float64 bfloat16 int64 int8 bool int float channels_last cpu range len zip enumerate
reversed tuple list dict getattr setattr .shape .T .append( .pop( .extend( aten. torch. builtins. operator. math.
.default 2147483648 4611686018427387904 9223372036854775807 -9223372036854775808 1e308 [None] [::-1] ''' \\n
"""
TENSOR_WORDS = """
'descr' 'shape' 'fortran_order' True '<f4' '>i8' '|b1' '|O' "dtype" "shape" "data_offsets" "BF16" "BOOL"
"__metadata__" 0, -1 1e99 4294967296, 9223372036854775807 18446744073709551615 [[[[ null
"""
PROGRAM_WORDS = """
as_tensors as_ints as_sym_ints as_int_lists as_nested_tensors as_optional_tensors as_floats as_none Add( Mul( Integer(
Symbol( 2147483646 L['x'] .size()[0] // % ** max( higher_order. operator. _mutation token builtins.list
"""
ZIP_WORDS = "PK\x01\x02 PK\x03\x04 PK\x05\x06 PK\x06\x06 PK\x06\x07 \xff\xff\xff\xff data.pkl models/ byteorder .json"


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 2)
        self.register_buffer("total", torch.zeros(2))
        self.constant = torch.ones(2)

    def forward(self, x, more, *, twice):
        self.total.add_(1)
        more["y"].mul_(2)
        return {"out": [self.linear(x) * self.constant, more["y"][1:].diagonal()], "rows": x.shape[0] * twice}


class Branching(nn.Module):
    def forward(self, x, n):
        with torch.autocast("cpu", torch.bfloat16):
            y = torch.cat([x @ x.T, x], 1)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, [y]).split([1, 4], 1), x[:, :1].expand(-1, n) * 0.5


class Looping(nn.Module):
    def forward(self, x, i):
        rows = torch._higher_order_ops.map(lambda row: row.to(torch.float64), x[i])
        return torch.while_loop(lambda a: a.sum() < 9, lambda a: (a + 1,), [rows])


class Imaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 2, 2)

    def forward(self, x):
        y = nn.functional.max_pool2d(self.conv(x), 2).contiguous(memory_format=torch.channels_last)
        return nn.functional.gelu(y, approximate="tanh").flatten(1)[:, : x.shape[2] // 2]


def archives():
    rows = Dim("rows", min=3, max=9)
    x = torch.ones(2, 3)
    sizes = {"x": {0: rows}, "more": {"y": {0: 2 * rows + 1}}, "twice": None}
    stateful = torch.export.export(
        Stateful(), (torch.ones(4, 3), {"y": torch.ones(9, 3)}), {"twice": 2}, dynamic_shapes=sizes
    )
    for program in [
        stateful,
        stateful.run_decompositions(),
        torch.export.export(Branching(), (x, 4), dynamic_shapes=(None, Dim.DYNAMIC)),
        torch.export.export(Looping(), (x, torch.tensor([0, 1]))),
        torch.export.export(Imaging(), (torch.ones(1, 1, 8, 6),), dynamic_shapes=({2: Dim.AUTO},)),
    ]:
        file = io.BytesIO()
        torch.export.save(program, file)
        yield zipfile.ZipFile(file)


def without_bulk(value):
    """Only the start of a node's metadata, since a short input is tried many more times."""
    if "metadata" in value:
        kept = ("stack_trace", "nn_module_stack")
        value["metadata"] = {key: text[-60:] for key, text in value["metadata"].items() if key in kept}
    return {key: item for key, item in value.items() if key not in ("device", "requires_grad")}


def members_of(archive):
    members = {}
    for path in archive.namelist():
        name, contents = path.partition("/")[2], archive.read(path)
        if name.endswith(".json"):
            members[name] = json.loads(contents, object_hook=without_bulk)
        elif name.startswith(("data/weights", "data/constants")):
            members[name] = "?" * len(contents)
        elif name in ("archive_format", "byteorder"):
            members[name] = contents.decode()
    return members


def zipped(members, compression):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, member in members.items():
            with archive.open("model/" + name, "w", force_zip64=name == "byteorder") as opened:
                opened.write((member if isinstance(member, str) else json.dumps(member)).encode())
    return file.getvalue()


def tensor_files():
    for array in [np.ones((2, 3), "<f4"), np.ones((3, 2), ">i8").T, np.array(True), np.ones((0, 2), "f2")]:
        for version in [(1, 0), (2, 0)]:
            file = io.BytesIO()
            np.lib.format.write_array(file, array, version)
            yield file.getvalue()
    header = {
        "__metadata__": {"format": "pt"},
        "x": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "y": {"dtype": "BOOL", "shape": [], "data_offsets": [8, 9]},
    }
    text = json.dumps(header).encode()
    yield len(text).to_bytes(8, "little") + text + bytes(9)


def write(folder, inputs, words):
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, contents in enumerate(inputs):
        (folder / "corpus" / f"seed-{number}").write_bytes(contents)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode("latin-1")) for word in words)
    (folder / "dictionary").write_text("".join(f'"{word}"\n' for word in escaped))


def main():
    folder = Path(sys.argv[1])
    op_names = sorted(set(re.findall(r"`(\w+)`", (ROOT / "docs/ops.md").read_text())))
    texts = [f"def f(x: float32[s, 4], i: int64[2], n: int, k: float):\n  {body}\n" for body in BODIES]
    encoded = [*(text.encode() for text in texts), texts[0].encode("utf-16"), (ROOT / "examples/head.tir").read_bytes()]
    write(folder / "tir", encoded, TEXT_WORDS.split() + [f".{name}(" for name in op_names])
    # The first two bytes choose the op.
    choices = (op.to_bytes(2, "little") + random.Random(op).randbytes(64) for op in range(0, 8000, 3))
    write(folder / "ops", choices, ["\0\0\0\0"])
    write(folder / "tensors", tensor_files(), TENSOR_WORDS.split())
    programs = [members_of(archive) for archive in archives()]
    write(folder / "pt2", (json.dumps(members).encode() for members in programs), PROGRAM_WORDS.split() + op_names)
    zips = (zipped(programs[-1], compression) for compression in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED))
    write(folder / "zip", zips, ZIP_WORDS.split())


if __name__ == "__main__":
    main()
