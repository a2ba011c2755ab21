"""The state that a fuzzed Python program reads and writes. Each run of a program executes this file anew."""

import abc
import collections
import contextlib
import contextvars
import copy  # noqa: F401  The programs use it, as they do the next few.
import dataclasses
import enum
import functools
import itertools  # noqa: F401
import math  # noqa: F401
import operator  # noqa: F401
import os  # noqa: F401
import threading
import types
import warnings  # noqa: F401
import weakref

import torch
from torch import nn

Pair = collections.namedtuple("Pair", "first second")
Color = enum.Enum("Color", "RED GREEN BLUE")
Level = enum.IntEnum("Level", "LOW HIGH")


class Doubled:
    def __get__(self, owner, kind):
        return owner.a * 2 if owner else 0


class Base:
    scale, doubled = 2, Doubled()

    def __init__(self, a=1, b=2):
        self.a, self.b = a, b

    def method(self, n, shift=1, *, times=2):
        return (n + shift + self.a) * times

    @property
    def both(self):
        return self.a + self.b

    @both.setter
    def both(self, value):
        self.a = value - self.b

    @classmethod
    def of_class(cls):
        return cls.scale

    @staticmethod
    def fixed(n):
        return n + 3

    @functools.cached_property
    def once(self):
        return self.b + 1


class Derived(Base):
    def method(self, n, **options):
        return super().method(n, **options) - self.scale


class Lenient(Base):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return len(name)


class Slotted:
    __slots__ = ("a", "b")

    def __init__(self, a, b):
        self.a, self.b = a, b


class Bag:
    def __init__(self, *items):
        self.items = list(items)

    def __len__(self):
        return len(self.items)

    def __getitem__(self, place):
        return self.items[place]

    def __contains__(self, item):
        return item in self.items

    def __add__(self, other):
        return len(self) + other if isinstance(other, int) else NotImplemented

    __radd__ = __add__

    def __call__(self, n):
        return n + len(self)


class Table(dict):
    def __missing__(self, key):
        return 5


class Marker(abc.ABC):  # noqa: B024
    pass


@dataclasses.dataclass
class Record:
    value: object
    notes: list = dataclasses.field(default_factory=list)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.arange(3.0, dtype=torch.float64), requires_grad=False)
        self.register_buffer("total", torch.zeros(3, dtype=torch.float64))
        self.layers = nn.Sequential(nn.ReLU(), nn.Identity())

    def forward(self, x):
        return self.layers(x * self.weight) + (self.total if self.training else 1)


def counter():
    count = 0

    def step(by):
        nonlocal count
        count = (count + by) % 11
        return count

    return step


def helper(n, shift=1, *, times=1):
    return n * times + shift + NUMBER


def steps(count):
    try:
        for step in range(count):
            yield step + one.a
    finally:
        space.closed = count


@contextlib.contextmanager
def raised(by):
    one.b += by
    try:
        yield one.b
    finally:
        one.b -= by


@functools.lru_cache(maxsize=8)
def cached(n, shift=0):
    return n + shift + space.a


NUMBER, REAL, FLAG, WORD, COLOR, LEVEL = 3, 0.5, True, "a", Color.RED, Level.LOW
one, two, lenient, slotted = Base(), Derived(3, 4), Lenient(), Slotted(1, 2)
space, bag, record, net = types.SimpleNamespace(a=1, b=2), Bag(1, 2, 3), Record(2), Net()
numbers, others, nested, pair = [1, 2, 3], [4, 5], (1, [2, 3], {"a": 4}), Pair(1, 2)
table, second, ordered = {"a": 1, "b": 2}, {"b": 5, "c": 6}, collections.OrderedDict(a=1, b=2, c=3)
counts, forgiving, by_object = collections.defaultdict(int, a=1), Table(a=2), {one: 1, Color.RED: 2, Base: 3}
words, many, part, log = {"a", "b"}, set("acdef"), slice(1, None), []
row, other_row = torch.tensor([1.0, 2, 3], dtype=torch.float64), torch.ones(3, dtype=torch.float64)
step, partial, bound, add_to = counter(), functools.partial(helper, times=2), two.method, numbers.append
variable, local, reference = contextvars.ContextVar("variable", default=1), threading.local(), weakref.ref(one)
local.a, chosen, ids = 1, {lenient}, {id(two)}
