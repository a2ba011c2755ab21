"""Writes small Python programs over fuzz_python_world.py, and changes to make between their calls.

In a template, <kind> stands for any expression of that kind. Numbers are small and have few bits, so that results are
exact on every tier.
"""

import re
import textwrap

LEAVES = {
    "int": [
        *[
            "0",
            "1",
            "2",
            "-1",
            "7",
            "NUMBER",
            "n",
            "k",
            "len(x)",
            "x.shape[0]",
            "x.size(1)",
            "x.numel()",
            "x.ndim",
            "LEVEL.value",
            "COLOR.value",
        ]
    ],
    "number": ["REAL", "0.25", "n", "k", "LEVEL"],
    "key": ['"a"', '"b"', '"c"', "WORD"],
    "truth": ["FLAG", "net.training", "extra is None", "torch.is_grad_enabled()", "y.is_contiguous()"],
    "object": ["one", "two", "lenient", "item", "reference()"],
    "lasting": ["one", "two", "lenient", "item"],  # The id of a freed object may be used again.
    "holder": ["one", "two", "lenient", "slotted", "space", "item"],
    "list": ["numbers", "others", "nested[1]", "bag.items", "own"],
    "dict": ["table", "second", "ordered", "nested[2]", "counts", "forgiving", "mine"],
    "items": ["numbers", "others", "x.shape", "pair", "bag", "own", "range(2)"],
    "tensor": ["x", "y", "t"],
    "row": ["row", "other_row", "net.weight", "net.total", "x[0]", "y[-1]"],
    "anything": ["None", "COLOR", "x.shape", "x.dtype", "part", "bound", "WORD", "extra"],
}
BRANCHES = {
    "int": """(<int> + <int>) | (<int> - <int>) | (<int> * <int> % 13) | (<int> // 2) | (<int> % 3) | -<int>
        | abs(<int>) | (<int> & 3) | (<int> << 1) | (<int> ** 2 % 7) | max(<int>, <int>) | min(<int>, <int>, 4)
        | int(<number>) | <holder>.a | <holder>.b | <object>.scale | <object>.both | <object>.doubled
        | <object>.once | lenient.other | <object>.method(<int>) | <object>.method(<int>, times=3)
        | <object>.of_class() | <object>.fixed(<int>) | Base.scale | type(<object>).scale
        | getattr(<holder>, <key>, 9) | vars(<object>)["a"] | bound(<int>) | <list>[0] | <list>[-1]
        | <list>[<int> % 2] | len(<list>) | len(<dict>) | len(bag) | bag[0] | (bag + <int>) | (<int> + bag)
        | bag(<int>) | <dict>[<key>] | <dict>.get(<key>, <int>) | <dict>.setdefault(<key>, <int>)
        | <dict>.pop(<key>, 0) | sum(<items>) | max(<items>, default=0) | len(set(<items>)) | math.prod(<items>) % 7
        | list(<items>).count(<int>) | sorted(<items>, key=lambda v: -v)[0] | next(iter(<items>), 0) | pair.second
        | functools.reduce(operator.add, <items>, 0) | functools.reduce(lambda p, q: p - q, <items>, 1) | nested[0]
        | helper(<int>) | helper(*[<int>, 2], **{"times": <int>}) | partial(<int>) | step(<int>) | cached(<int> % 2)
        | cached(1, shift=2) | variable.get() | local.a | int(os.environ.get("FUZZED", "1"))
        | len(f"{n}{WORD}{k:4}") | len("{}".format(<number>)) | len(str(x.shape)) | len(WORD * 2)
        | by_object.get(<object>, 0) | by_object.get(COLOR, 7)
        | len(by_object.keys() - {<object>}) | sum(map(lambda v: v + <int>, <items>)) | sum([], <int>)
        | <tensor>[None].flatten(abs(<int>) % 3).shape[-1] | len(range(<tensor>.sum().long() % 3))
        | record.value | by_object.get(type(<object>), 4)
        | (<int> if <truth> else <int>) | int(<truth>) | (lambda v: v + n)(<int>) | int(<tensor>.sum()) % 5
        | int(<tensor>.argmax()) * 0 | (<tensor> > 0).sum().item() | len(<tensor>)
        | math.floor(math.sqrt(abs(<int>))) | math.ceil(<int> / 2) | round(<number>) | copy.deepcopy(space).a
        | copy.copy(<object>).b | Base(<int>).both | Slotted(<int>, 2).a | <tensor>.shape.numel() | len(log) % 3
        | len(<tensor>.split(2)) | len(<tensor>.squeeze().shape) | y.stride(0) | divmod(<int>, 3)[1]""",
    "number": """<int> | <int> | (<int> / 4) | (<number> + <number>) | (<number> * 2) | float(<int>)
        | max(<number>, <int>) | <tensor>.max().item() | <row>.tolist()[1] | sum([<number>, <int>])
        | (<number> // 2) | abs(<number>)""",
    "key": """(<key> if <truth> else <key>) | "abc"[<int> % 3] | WORD.lower() | next(iter(<dict>), "a") | min(words)""",
    "truth": """<int> > <int> | <int> == <int> | <number> <= <number> | not <int> | (<truth> and <truth>)
        | bool(<list>) | (<truth> or <truth>) | bool(<dict>) | bool(bag) | <key> in <dict> | <key> in words
        | <key> in many | <int> in <items> | <key> in <dict>.keys() | <object> is <object> | <list> is <list>
        | <list> == <list> | <dict> == <dict> | <object> == <object> | <object> in [one, two] | <tensor> is <tensor>
        | <row> is <row> | isinstance(<holder>, Derived) | isinstance(<holder>, (Marker, Lenient))
        | isinstance(<number>, int | bool) | hasattr(<holder>, <key>) | callable(<holder>) | COLOR is Color.RED
        | LEVEL == 1 | x.shape == y.shape | bool(<tensor>.sum() > <number>) | bool((<tensor> > 0).any())
        | any(v > 2 for v in <items>) | all(<items>) | x.dtype == torch.float64 | record == Record(<int>)
        | len({<object>, <object>}) == 1 | <int> is <int> | id(<lasting>) == id(<lasting>) | torch.equal(<row>, <row>)
        | f"{len(x)}" == "3" | words <= many
        | <object> in chosen | <object> in by_object.keys() | id(<lasting>) in ids | <list> is nested[1]
        | hasattr(<tensor>.contiguous(), "a")""",
    "object": "(<object> if <truth> else <object>) | Derived(<int>, <int>) | copy.copy(<object>)",
    "holder": "<object> | types.SimpleNamespace(a=<int>, b=<int>)",
    "list": """[<int>, <int>] | list(<items>) | <list>[part] | (<list> + <list>) | [v + <int> for v in <items>]
        | <list>.copy()""",
    "dict": """{<key>: <int>, "b": <int>} | dict(<dict>) | {**<dict>, "c": <int>} | (<dict> .__or__(<dict>))
        | <dict>.copy() | {name: v + 1 for name, v in <dict>.items()} | dict(zip("ab", <items>)) | vars(space)""",
    "items": """<list> | tuple(<items>) | list(<dict>.values()) | list(steps(<int> % 3)) | (<int>, <int>)
        | <tensor>.shape | sorted(<items>) | list(reversed(<list>)) | list(map(lambda v: v + 1, <items>))
        | x.shape[:1] + (<int>,) | list(filter(lambda v: v > <int>, <items>))
        | [p * q for p, q in enumerate(<items>)] | range(<int> % 4) | list(itertools.chain(<items>, <items>))
        | [p + q for p, q in zip(<items>, <items>)] | Pair(<int>, <int>)
        | list(itertools.accumulate(<items>)) | list(itertools.accumulate(v for v in <items>))""",
    "tensor": """(<tensor> + <number>) | (<number> - <tensor>) | (<tensor> * (<int> % 3)) | (<tensor> + <row>)
        | -<tensor> | <tensor>.relu() | <tensor>.contiguous() | <tensor>.double() | <tensor>.clone()
        | <tensor>.flip(0) | net(<tensor>) | <tensor>[: abs(<int>) + 1] | <tensor>[[0, -1]]
        | torch.cat([<tensor>, <tensor>]) | <row>.expand(len(x), 3) | <tensor>.reshape(-1).view(-1, 3)
        | <tensor>.cumsum(0) | torch.where(x > <number>, x, <row>) | (x + y.sum(0))
        | sum(<tensor>[:1] for _ in range(2)) | torch.tensor([[<int>, 2, <number>]], dtype=torch.float64)
        | torch.full((len(x), 3), <number>, dtype=x.dtype) | (x + torch.arange(len(x))[:, None]) | <tensor>[at]
        | (<tensor> + torch.randint(3, (3,))) | (<tensor> if <truth> else <tensor>) | <tensor>.T.T | <tensor>.data
        | torch.stack([line + 1 for line in <tensor>]) | <tensor>.sort(0).values | <tensor>.chunk(2)[0]
        | x.view(*(size for size in x.shape))""",
    "row": "<tensor>.sum(0) | <tensor>[0] | (<row> + <number>) | <tensor>.max(0)[0]",
    "anything": """<number> | <tensor> | <list> | <dict> | <holder> | <truth> | (<anything>, <anything>)
        | [<anything>] | Record(<anything>, [<int>]) | Pair(<anything>, <int>) | {<key>: <anything>}
        | Slotted(<anything>, <int>) | f"{n} {x.shape}" | set(<items>) | collections.OrderedDict(b=<anything>)
        | <tensor>.max(0) | slice(<int>)""",
}
# Lines are parted by ";", and a block is indented by ">".
STATEMENTS = """n = <int> % 9 | n += <int> % 2 | t = (<tensor>).clamp(-99, 99)
    | t = <tensor>.clone(); t[0] = <number> | t = t + 0; t += <row> | <row>.add_(<int> % 2).clamp_(-9, 9)
    | y[0] = <int> % 5 | out.append(<anything>) | <holder>.a = <int> % 9 | <holder>.b += 1
    | <object>.both = <int> % 9 | setattr(<object>, <key>, <int> % 5) | space.kept = <anything>
    | local.a = <int> % 5 | NUMBER = <int> % 9 | log.append(<anything>) | add_to(<int> % 5)
    | <list>.append(<int> % 5) | <list>[0] = <int> % 5 | <list>.extend([1]) | <list>.reverse() | <list>.sort()
    | <list>.insert(0, <int> % 5) | <list>[2:] = [] | <dict>[<key>] = <int> % 9 | <dict>.update(c=<int> % 9)
    | counts[<key>] += 1 | ordered.move_to_end("a") | words.add(<key>) | many.discard(<key>)
    | vars(space).pop("kept", 0) | own = <list> | mine = <dict> | item = <object> | n, *own = [*<items>, 1, 2]
    | record.notes.append(<int>) | if <truth>:; ><statement> | if <truth>:; ><statement>; else:; ><statement>
    | if <tensor>.sum() > 0:; ><statement> | for n in list(<items>)[:3]:; ><statement>
    | for name, n in list(<dict>.items()):; ><statement> | for n in steps(2):; ><statement>; >if <truth>: break
    | if <truth>: return <anything>
    | try:; ><statement>; except (KeyError, IndexError, AttributeError) as error:; >out.append(type(error))
    | try:; ><statement>; finally:; ><statement> | with raised(<int> % 3) as n:; ><statement>
    | try:; >if <truth>: raise ValueError(f"{len(x)} {n}"); except ValueError as error:; >out.append(str(error))
    | with torch.no_grad():; ><statement> | with contextlib.suppress(KeyError):; ><statement>
    | token = variable.set(<int>); try:; ><statement>; finally:; >variable.reset(token)
    | assert <truth> or n != 2, f"{x.shape} {n}" | warnings.warn(f"at {n}", ResourceWarning)
    | import math as library"""
CHANGES = """NUMBER = <small> | REAL = <small> / 2 | REAL = <small> | FLAG = not FLAG | WORD = <word>
    | COLOR = Color.BLUE | LEVEL = Level.HIGH | <holder>.a = <small> | <holder>.b = <small> | <holder>.a = 0.5
    | <object>.c = <small> | <object>.scale = <small> | Base.scale = <small> | Derived.scale = <small>
    | vars(<object>).pop("once", 0) | <object>.__class__ = Derived | <object>.method = lambda n, **_: n
    | Base.fixed = staticmethod(lambda n: n) | Base.both = property(lambda self: 7, lambda self, value: None)
    | Base.a = property(lambda self: 4, lambda *_: 0)
    | Derived.__getattr__ = lambda self, name: 1 if name == "c" else object.__getattribute__(self, name)
    | Base.__eq__ = lambda self, other: True | Base.__call__ = lambda self: 0 | Bag.__bool__ = lambda self: False
    | Doubled.__get__ = lambda *_: 6 | Doubled.__set__ = lambda *_: None | Marker.register(Derived) | two = one
    | one = Base(<small>, 1); reference = weakref.ref(one) | two = Derived(1, <small>) | space = one | item = two
    | <list>.append(<small>) | <list>[0] = <small> | <list>.reverse() | del <list>[1:] | others = numbers
    | bag.items = numbers | <dict>[<word>] = <small> | <dict>.pop(<word>, 0) | <dict>.clear() | second = table
    | ordered.move_to_end("a") | table = dict(reversed(table.items())) | counts.default_factory = lambda: 3
    | Table.__missing__ = lambda *_: 1 | by_object[two] = <small> | by_object.clear()
    | chosen.add(two) | item = lenient
    | words.add(<word>)
    | many ^= {<word>} | part = slice(None, 1) | pair = Pair(<small>, 1) | nested = (<small>, *nested[1:])
    | record.value = <small> | log.clear() | step(1) | helper.__defaults__ = (<small>,)
    | helper.__kwdefaults__["times"] = <small> | Base.method.__defaults__ = (<small>,)
    | helper.__code__ = (lambda n, shift=1, *, times=1: n - shift).__code__ | partial.keywords["times"] = <small>
    | bound = one.method | add_to = others.append | step = counter() | cached.cache_clear(); space.a = <small>
    | variable.set(<small>) | local.a = <small> | os.environ["FUZZED"] = "<small>" | max = min | len = lambda _: 2
    | sum = lambda *_: 1 | <row>.add_(1) | row = other_row | row = row.float()
    | row = torch.arange(6.0).double()[::2] | net.weight.data = net.weight + 1 | net.train(not net.training)
    | net.layers[0] = nn.Identity() | net.total = row | net.layers.append(nn.ReLU())
    | net.register_forward_hook(lambda module, args, y: y + 1)
    | net.layers[1].register_forward_pre_hook(lambda module, args: -args[0]) | extra = <small> | k = <small>
    | k = 0.5 | k = True | length = <small> + 1 | length = <small> + 1 | is_strided = not is_strided
    | is_shared = True | at = torch.tensor([<small>]) | torch.set_grad_enabled(True)
    | torch.set_default_dtype(torch.float64)"""
CHANGED = {
    "small": [*"012345"],
    "word": ['"a"', '"b"', '"c"'],
    **{
        kind: [name for name in LEAVES[kind] if name not in ("own", "mine", "x[0]", "y[-1]")]
        for kind in ("object", "holder", "list", "dict", "row")
    },
}
PREAMBLE = """def program(x, y, k, item, extra=None):
    global NUMBER
    n, t, own, mine, out = 1, x, [1, 2], {"a": 3}, []
"""


def _options(text):
    return [" ".join(option.split()) for option in re.split(r"\s\|\s(?!bool\))", text)]


_BRANCHES = {kind: _options(text) for kind, text in BRANCHES.items()}
_STATEMENTS, _CHANGES = _options(STATEMENTS), _options(CHANGES)


def _filled(template, fill):
    return re.sub(r"<(?!statement)([a-z]+)>", lambda found: fill(found[1]), template)


def expression(chance, kind, depth):
    if depth <= 0 or kind not in _BRANCHES or chance.random() < 0.25:
        return f"({chance.choice(LEAVES[kind])})"
    return "(" + _filled(chance.choice(_BRANCHES[kind]), lambda inner: expression(chance, inner, depth - 1)) + ")"


def statement(chance, depth):
    template = chance.choice([each for each in _STATEMENTS if depth > 0 or "<statement>" not in each])
    lines = []
    for line in template.split("; "):
        text = line.removeprefix(">")
        text = (
            statement(chance, depth - 1)
            if text == "<statement>"
            else _filled(text, lambda kind: expression(chance, kind, chance.randint(1, 2)))
        )
        lines.append(textwrap.indent(text, "    " if line.startswith(">") else ""))
    return "\n".join(lines)


def program(chance):
    body = [statement(chance, 2) for _ in range(chance.randint(0, 3))]
    body.append(f"return t + {expression(chance, 'number', 3)}, n, out, {expression(chance, 'anything', 2)}")
    return PREAMBLE + textwrap.indent("\n".join(body), "    ") + "\n"


def change(chance, source):
    """Mostly one that shares a name with the program, since any other would seldom test a guard."""
    names = set(re.findall(r"[A-Za-z_]\w+", source.removeprefix(PREAMBLE)))
    drawn = [_filled(chance.choice(_CHANGES), lambda kind: chance.choice(CHANGED[kind])) for _ in range(6)]
    near = [each for each in drawn if names.intersection(re.findall(r"[A-Za-z_]\w+", each))]
    return chance.choice(near if near and chance.random() < 0.7 else drawn)
