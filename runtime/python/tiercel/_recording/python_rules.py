"""The rules for Python's own C functions. One that has none stops a recording."""

import abc
import builtins
import collections
import contextvars
import functools
import itertools
import math
import operator
import re
import sys
import threading
import types
import warnings
import weakref
from typing import Any

from tiercel import _core
from tiercel._recording.rule import ASKS, KEEPS, PURE, Rule, Use

KEPT, PLAIN, KEY, ITERABLE, KEYS, MAPPING, WHOLE, CHANGED, CALLBACK, TEST, CLASS = Use
uses = PURE.using

CachedFunction = type(functools.lru_cache(abs))
_IS_ABSTRACT_INSTANCE, _IS_ABSTRACT_SUBCLASS = (vars(abc)[f"_abc_{kind}check"] for kind in ("instance", "subclass"))
# No method of these reads anything but its arguments.
VALUE_TYPES = (type(None), bool, int, float, complex, str, bytes, range, re.Pattern, re.Match)
_VIEWS = tuple(
    type(view)
    for each in ({0: 0}, collections.OrderedDict({0: 0}))
    for view in (each.keys(), each.values(), each.items())
)


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_COMPARISONS = _each("__eq__ __ne__", Rule("compare", 2)) | _each("__lt__ __le__ __gt__ __ge__ __repr__", PURE)
_CONTAINER = _COMPARISONS | {
    "__len__": Rule("own_length", 1),
    **_each("__iter__ __reversed__", uses(ITERABLE)),
    "copy": uses(WHOLE),
    "clear": uses(CHANGED),
    "__new__": uses(CLASS, KEPT, others=KEPT),
    "__reduce__": Rule("reduce", 1),
}
_SEQUENCE = _CONTAINER | {
    **{name: Rule("search", 2, name).using(WHOLE, KEPT, PLAIN) for name in ("__contains__", "index", "count")},
    **_each("__add__ __radd__", uses(WHOLE)),
    **_each("__mul__ __rmul__ __getitem__", uses(WHOLE, PLAIN)),
}
_TUPLE = _SEQUENCE | {"__new__": uses(CLASS, ITERABLE), "__hash__": Rule("hash", 1), "__getnewargs__": KEEPS}
_LIST = _SEQUENCE | {
    "__init__": uses(CHANGED, ITERABLE),
    "__getitem__": Rule("get_from_list", 2).using(WHOLE, PLAIN),
    "__setitem__": Rule("set_in_list", 3).using(CHANGED, PLAIN, KEPT),
    "append": Rule("append", 2),
    **_each("extend __iadd__", Rule("extend", 2)),
    **_each("insert pop reverse __delitem__ __imul__", uses(CHANGED, PLAIN, KEPT)),
    "remove": Rule("search", 2, "remove").using(CHANGED, KEPT),
    "sort": Rule("sort", 1).using(CHANGED, key=TEST),
}
_DICT = _CONTAINER | {
    "__getitem__": Rule("get_item", 2),
    "get": Rule("get", 2),
    "__contains__": Rule("has_item", 2),
    "__setitem__": Rule("set_item", 3),
    "setdefault": Rule("set_default", 2),
    **_each("pop __delitem__", Rule("pop_item", 2)),
    **_each("keys values items", uses(WHOLE)),
    **_each("__init__ __ior__", uses(CHANGED, MAPPING, others=KEPT)),
    "update": Rule("update", 1).using(CHANGED, MAPPING, others=KEPT),
    **_each("__or__ __ror__", uses(WHOLE)),
    "popitem": uses(CHANGED, PLAIN),
    "move_to_end": uses(CHANGED, KEY, PLAIN),
    "fromkeys": uses(KEYS, KEPT),
}
_SET = _CONTAINER | {
    "__contains__": Rule("has_member", 2),
    **_each("add discard remove", uses(CHANGED, KEY)),
    **_each("__init__ update difference_update intersection_update __ior__ __iand__ __isub__", uses(CHANGED, KEYS)),
    **_each("union intersection difference symmetric_difference issubset issuperset isdisjoint", uses(KEYS)),
    **_each("__or__ __ror__ __and__ __rand__ __sub__ __rsub__ __xor__ __rxor__", uses(KEYS)),
    **_each("__eq__ __ne__ __lt__ __le__ __gt__ __ge__", uses(KEYS)),
}
_VIEW = _each("__iter__ __reversed__ __len__", uses(ITERABLE))
_KEYS = _VIEW | {name: rule for name, rule in _SET.items() if rule == uses(KEYS)} | {"__contains__": Rule("in_view", 2)}

# By the class that defines it. Those of `object` also serve for any class that lacks its own.
_METHODS: dict[type, dict[str, Rule]] = {
    object: {
        "__new__": uses(CLASS, KEPT, others=KEPT),
        **_each("__init__ __lt__ __le__ __gt__ __ge__", KEEPS),
        **_each("__eq__ __ne__", Rule("compare", 2)),
        "__hash__": Rule("id", 1),
        **_each("__reduce_ex__ __getstate__", Rule("reduce", 1)),
    },
    type: {
        "__call__": Rule("construct", 1),
        "__instancecheck__": Rule("own_isinstance", 2),
        "__subclasscheck__": Rule("own_issubclass", 2),
        **_each("__or__ __ror__ __repr__", PURE),
    },
    int: {"__format__": Rule("format", 1)},
    float: {"__format__": Rule("format", 1)},
    str: _each("format format_map", Rule("format", 1)),
    tuple: _TUPLE,
    list: _LIST,
    dict: _DICT,
    collections.OrderedDict: _DICT,
    collections.defaultdict: _DICT | {"__init__": uses(CHANGED, KEPT, MAPPING, others=KEPT)},
    set: _SET,
    frozenset: _SET | {"__new__": uses(CLASS, KEYS), "__hash__": Rule("hash", 1)},
    **{
        view: _KEYS if "keys" in view.__name__ else _VIEW | _each("__contains__ __eq__ __ne__", PURE) for view in _VIEWS
    },
    types.MappingProxyType: _each(
        "__getitem__ __contains__ __len__ __iter__ get keys values items copy", Rule("through_proxy", 1)
    ),
    types.SimpleNamespace: {
        "__new__": KEEPS,
        "__init__": uses(CHANGED, MAPPING, others=KEPT),
        "__reduce__": Rule("reduce", 1),
    },
    types.FunctionType: {"__call__": Rule("own_call", 1)},
    types.MethodType: {"__call__": Rule("own_call", 1)},
    types.BuiltinFunctionType: _each("__eq__ __ne__", PURE),
    types.GeneratorType: _each("send throw close", uses(ITERABLE, KEPT)),
    types.UnionType: _each("__or__ __ror__", PURE),
    slice: {"indices": PURE} | _each("__eq__ __ne__", PURE),
    staticmethod: {"__call__": Rule("wrapper", 1, detail="__func__")},
    functools.partial: {"__call__": Rule("partial", 1)},
    CachedFunction: {"__call__": Rule("cached", 1)},
    weakref.ref: {"__call__": ASKS},
    contextvars.ContextVar: {
        "get": Rule("get_variable", 1),
        **{name: Rule("set_variable", 2, name) for name in ("set", "reset")},
    },
    BaseException: {"with_traceback": KEEPS} | _each("__str__ __repr__", PURE),
    _core.FunctionMark: {"__call__": Rule("wrapper", 1, detail="_function")},
    _core.ModuleMark: {"__call__": Rule("module_mark", 1)},
}
# Each type that has these has its own wrapper of the same few functions.
_PROTOCOLS = {
    "__getattribute__": Rule("own_getattr", 2),
    "__setattr__": Rule("own_setattr", 3),
    "__delattr__": Rule("own_setattr", 2),
    "__get__": Rule("own_get", 2),
    "__next__": uses(ITERABLE),
}


def _conversion(op: str, method: str) -> Rule:
    return Rule("convert_number", 0, op, sys.intern(method))


def _named(module: Any, rules: dict[str, Rule]) -> dict[Any, Rule]:
    return {getattr(module, name): rule for name, rule in rules.items() if hasattr(module, name)}


_OPERATORS = "add sub mul truediv floordiv mod pow matmul lshift rshift xor lt le eq ne gt ge"
_FUNCTIONS = {
    **_named(
        builtins,
        {
            **_each("ascii ord chr hex oct bin round divmod pow range complex bytes", PURE),
            **_each("list tuple zip reversed", uses(ITERABLE)),
            **_each("set frozenset", uses(KEYS)),
            **_each("slice staticmethod classmethod property", KEEPS),
            **_each("str repr format", Rule("format")),
            "dict": uses(MAPPING, others=KEPT),
            "enumerate": uses(ITERABLE, PLAIN, iterable=ITERABLE),
            "next": uses(ITERABLE, KEPT),
            "iter": Rule("iter", 1),
            "map": Rule("map", 2).using(CALLBACK, ITERABLE),
            "filter": Rule("map", 2).using(TEST, ITERABLE),
            "sorted": Rule("sort", 1).using(ITERABLE, key=TEST),
            "sum": Rule("sum", 1, "operator.add", 0),
            **{name: Rule("any_or_all", 1, name) for name in ("any", "all")},
            **{name: Rule("extreme", 1, f"builtins.{name}") for name in ("min", "max")},
            **{name: _conversion(f"builtins.{name}", f"__{name}__") for name in ("int", "float", "abs")},
            "bool": Rule("operator", 0, "truth"),
            "len": Rule("length", 1),
            **{name: Rule(name, 1) for name in ("id", "hash", "vars", "callable", "type")},
            **{name: Rule(name, 2) for name in ("getattr", "hasattr", "isinstance", "issubclass")},
            "setattr": Rule("setattr", 3),
            "delattr": Rule("setattr", 2),
            "super": Rule("super"),
        },
    ),
    **_named(
        math,
        {
            **{name: PURE for name, value in vars(math).items() if callable(value) and name[0] != "_"},
            **{
                name: Rule("real_function", 1, f"math.{name}")
                for name in ("sqrt", "log", "log2", "log10", "log1p", "exp", "pow", "sin", "cos", "tan", "tanh", "atan")
            },
            **{name: _conversion(f"math.{name}", f"__{name}__") for name in ("floor", "ceil", "trunc")},
            "prod": Rule("sum", 1, "operator.mul", 1),
        },
    ),
    **_named(
        operator,
        {
            **{name: Rule("operator", 2, name) for name in [*_OPERATORS.split(), "getitem"]},
            **{f"{name}_": Rule("operator", 2, name) for name in ("and", "or", "is")},
            **{name: Rule("operator", 1, name) for name in ("neg", "invert", "truth")},
            "not_": Rule("operator", 1, "truth"),
            "index": _conversion("builtins.int", "__index__"),
        },
    ),
    **_named(
        itertools,
        {
            **_each("chain product pairwise cycle", uses(ITERABLE)),
            **_each("islice combinations permutations", uses(ITERABLE, PLAIN)),
            "zip_longest": uses(ITERABLE, others=KEPT),
            "repeat": uses(KEPT, PLAIN),
            "count": PURE,
            "accumulate": Rule("accumulate", 1),
        },
    ),
    itertools.chain.from_iterable: Rule("flatten", 1),
    functools.reduce: Rule("fold", 2).using(CALLBACK, ITERABLE, KEPT),
    functools.partial: KEEPS,
    types.MethodType: KEEPS,
    types.MappingProxyType: KEEPS,
    _IS_ABSTRACT_INSTANCE: Rule("abstract_check", 2, "instance", _IS_ABSTRACT_SUBCLASS),
    _IS_ABSTRACT_SUBCLASS: Rule("abstract_check", 2, "subclass", _IS_ABSTRACT_SUBCLASS),
    sys.intern: PURE,
    sys.getrecursionlimit: ASKS,
    sys.getfilesystemencoding: ASKS,
    threading.get_ident: ASKS,
    warnings.warn: Rule("warn"),
}


def rule_for_method(owner: type, name: str) -> Rule | None:
    if rule := _METHODS.get(owner, {}).get(name) or _PROTOCOLS.get(name):
        return rule
    if issubclass(owner, BaseException):
        return KEEPS if name in ("__new__", "__init__") else _METHODS[BaseException].get(name)
    if name == "__iter__" and hasattr(owner, "__next__"):
        return uses(ITERABLE)
    return PURE if owner in VALUE_TYPES else None


def rule_for_function(function: Any) -> Rule | None:
    return _FUNCTIONS.get(function)


def tuple_rule(name: str) -> Rule | None:
    return _TUPLE.get(name)
