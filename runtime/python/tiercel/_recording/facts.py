"""The objects and helpers that the recorder looks up by name."""

import collections
import contextvars
import copyreg
import enum
import functools
import importlib.util
import os
import sys
import threading
import types
import warnings
from typing import Any

import torch

from tiercel import _core, _private
from tiercel._devices import Autocast, autocast_state, chosen_gpu, name_of_plain_gpu, uses_several_gpus
from tiercel._growing import is_update_of_cache
from tiercel._quantizing.decoded import DecodedWeight
from tiercel._recording import python_rules, torch_rules
from tiercel._recording.recurrent import source_of_recurrent
from tiercel._recording.rule import PURE, Rule
from tiercel._wrapped import is_wrapped, outside_of

# PyTorch imports NumPy if it is installed.
_numpy = sys.modules.get("numpy")
_NUMPY_NUMBERS = (
    {kind for kind in _numpy.sctypeDict.values() if issubclass(kind, _numpy.number | _numpy.bool_)} if _numpy else set()
)
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_IMMUTABLE_TYPE = 1 << 8
_InstanceMethod = type(vars(_private._InferenceMode)["__enter__"])
_TupleField = type(vars(collections.namedtuple("Pair", "first"))["first"])


def rule_for(function: Any) -> Rule | None:
    owner = function.__objclass__ if isinstance(function, _C_METHODS) else getattr(function, "__self__", None)
    if isinstance(owner, type) and owner is not _private._VariableFunctionsClass and not isinstance(function, type):
        name = function.__name__
        if _numpy and (issubclass(owner, _numpy.generic) or (owner is _numpy.ufunc and name == "__call__")):
            return PURE
        if rule := python_rules.rule_for_method(owner, name) or torch_rules.rule_for_method(owner, name):
            return rule
    if isinstance(function, type) and function in _NUMPY_NUMBERS:
        return PURE
    return python_rules.rule_for_function(function) or torch_rules.rule_for_function(function)


def is_pure(function: Any) -> bool:
    rule = rule_for(function)
    return rule is not None and (
        rule == PURE or rule.handler in ("convert_number", "real_function", "length", "format")
    )


def name_of(function: Any) -> str:
    if not isinstance(
        function, (*_C_METHODS, types.BuiltinFunctionType, type, _private.OpOverload, _private.OpOverloadPacket)
    ):
        # A class that is written in Python might run code to give a name.
        name = getattr(function, "__name__", None) if type(function).__flags__ & _IMMUTABLE_TYPE else None
        return name or f"a value of type {type(function).__name__}"
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", function.__name__).replace("_VariableFunctionsClass.", "")
    return name if module in (None, "builtins") else f"{module}.{name}"


def _separator_of_keywords() -> object:
    probe = functools.cache(lambda **_: None)
    probe(name=None)
    return next(iter(_core.cache_of(probe)))[0]


def cache_key(function: Any, values: tuple[Any, ...], keywords: tuple[str, ...]) -> Any:
    """The key under which an `lru_cache` keeps a call. The last values are those of the keywords."""
    count, is_typed = len(values) - len(keywords), function.cache_parameters()["typed"]
    if len(values) == count == 1 and not is_typed and type(values[0]) in (int, str):
        return values[0]
    named = [part for pair in zip(keywords, values[count:], strict=True) for part in pair]
    return (*values[:count], *([_SEPARATOR, *named] if named else ()), *(map(type, values) if is_typed else ()))


def modules_of_import(name: str, package: str | None, level: int) -> list[str]:
    whole = importlib.util.resolve_name("." * level + name, package) if package or not level else "."
    return [whole.partition(".")[0], whole]


def warn_at(message: str, category: type[Warning] | None, file: str, line: int, names: dict[str, Any]) -> None:
    registry = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category or UserWarning, file, line, names.get("__name__", "<string>"), registry)


def autocast_if_on() -> Autocast | None:
    return autocast_state() if _private._is_any_autocast_enabled() else None


def can_be_passed_on(tensor: torch.Tensor) -> bool:
    return tensor.is_complex() and tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_meta


def trace_linear(*operands: Any) -> Any:
    from tiercel._recording import wrapped_linear  # It imports PyTorch's tracing, which takes seconds.

    return wrapped_linear.trace_linear(*operands)


_SEPARATOR = _separator_of_keywords()

FACTS: dict[str, Any] = {
    **{each.__name__: each for each in (rule_for, is_pure, name_of, cache_key, modules_of_import, warn_at)},
    **{
        each.__name__: each
        for each in (
            autocast_if_on,
            chosen_gpu,
            name_of_plain_gpu,
            uses_several_gpus,
            DecodedWeight,
            is_update_of_cache,
            is_wrapped,
            outside_of,
            trace_linear,
            can_be_passed_on,
            _core.cache_of,
            getattr,
            map,
            collections.defaultdict,
            functools.partial,
            warnings,
        )
    },
    **{
        each.__name__: each
        for each in (torch.Tensor, torch.nn.Parameter, torch.Size, enum.Enum, *torch_rules.VALUE_TYPES)
    },
    **{
        each.__name__: each
        for each in (torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.get_default_dtype)
    },
    "source_of_recurrent": source_of_recurrent,
    "is_any_autocast_enabled": _private._is_any_autocast_enabled,
    "is_inference": _private.TensorBase.is_inference,
    "get_computed": types.GetSetDescriptorType.__get__,
    "get_member": types.MemberDescriptorType.__get__,
    "get_local": threading.local.__getattribute__,
    "get_variable": contextvars.ContextVar.get,
    "has_base": type.__subclasscheck__,
    "has_key": dict.__contains__,
    "class_text": type.__repr__,
    "new_object": vars(copyreg)["__newobj__"],
    "InferenceMode": _private._InferenceMode,
    "MethodWrapperType": types.MethodWrapperType,
    "NamedResult": torch.return_types.max,
    "OpOverload": _private.OpOverload,
    "OpOverloadPacket": _private.OpOverloadPacket,
    "ThreadLocal": threading.local,
    "UnionType": types.UnionType,
    "AUTOCAST": torch_rules.AUTOCAST,
    "KEYWORD_SEPARATOR": _SEPARATOR,
    "MODULE_CALL": torch.nn.Module.__call__.__code__,
    "NO_VALUE": NotImplemented,
    "TORCH_FOLDER": os.path.join(os.path.dirname(torch.__file__), ""),
    "DYNAMOS_TAGGING": os.path.join(os.path.dirname(torch.__file__), "_dynamo", "mutation_guard.py"),
    "DTYPES_OF_TYPES": {float: torch.float64, int: torch.int64, bool: torch.bool},
    "CONSTANT_TYPES": {
        *python_rules.VALUE_TYPES,
        *torch_rules.VALUE_TYPES,
        *_NUMPY_NUMBERS,
        *([_numpy.ufunc] if _numpy else ()),
        *_C_METHODS,
        *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType, _InstanceMethod),
        *(types.EllipsisType, types.NotImplementedType, types.CodeType, types.UnionType, types.GenericAlias),
        *(_TupleField, _private.OpOverload, _private.OpOverloadPacket),
    },
    # To read one from a class binds it, and reads nothing else.
    "BINDING_TYPES": {
        *(types.ClassMethodDescriptorType, _InstanceMethod, _TupleField, functools.partial),
        *(python_rules.CachedFunction, _core.FunctionMark),
    },
    # Their computed attributes have no effects, and give the same object each time.
    "DESCRIBED_TYPES": {
        *(type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType, types.CellType),
        *(types.MethodWrapperType, BaseException, StopIteration, property, contextvars.ContextVar),
    },
    "REBUILT_TYPES": {object, list, dict, set, collections.OrderedDict, collections.defaultdict, types.SimpleNamespace},
    # Those that dtypes, ranks and devices fix, those of autograd, and those that are ops.
    "TENSOR_ATTRIBUTES": {
        **dict.fromkeys(
            [
                "dtype",
                "device",
                "ndim",
                "layout",
                "itemsize",
                "is_cpu",
                "is_cuda",
                "is_xpu",
                "is_mps",
                "is_xla",
                "is_meta",
                "is_sparse",
                "is_nested",
                "is_quantized",
                "is_mkldnn",
            ],
            "fixed",
        ),
        **dict.fromkeys(("requires_grad", "grad", "grad_fn", "is_leaf"), "autograd"),
        "T": "aten.numpy_T.default",
        "mT": "aten.mT.default",
        "mH": "aten.mH.default",
        "real": "aten.real.default",
        "imag": "aten.imag.default",
        "data": "aten.detach.default",
    },
}
