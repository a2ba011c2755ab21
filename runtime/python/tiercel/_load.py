"""``tiercel.load``: an exported program, or a file in the text form, as a Python callable."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch

from tiercel import _core, _private
from tiercel._arrays import SharedArrays
from tiercel._hiding import hidden_from_dynamo
from tiercel._nesting import builder_of, plain
from tiercel._options import Options, parse_options
from tiercel._private import tree_leaves


class Loaded:
    program: _core.Graph | _core.Model


class _TextFunction(Loaded):
    def __init__(self, graph: _core.Graph, settings: Options) -> None:
        self.__name__ = graph.name
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in graph.parameter_names()]
        )
        self.program = self._graph = graph
        self._settings = settings
        self._functions: dict[torch.dtype, _core.Function] = {}  # by default dtype

    def __repr__(self) -> str:
        return f"<Tiercel function {self.__name__}{self.__signature__}>"

    @hidden_from_dynamo
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self.__signature__.bind(*args, **kwargs).args
        dtype = torch.get_default_dtype()
        if dtype not in self._functions:
            tier, fallback = self._settings.tier, self._settings.fallback
            self._functions[dtype] = _core.Function(self._graph, tier, fallback, dtype, _core.Mode.Direct)
        with SharedArrays(lambda: args, shares_read_only=True) as arrays:
            result = self._functions[dtype](*args)
        return arrays.in_kind(result)


class _ExportedProgram(Loaded):
    def __init__(self, model: _core.Model) -> None:
        self.__name__ = model.name()
        self.program = self._model = model
        self._autocast_models: dict[torch.dtype, _core.Model] = {}
        self._build = builder_of(model.result_tree())

    def __repr__(self) -> str:
        return f"<Tiercel model {self._model.signature()}>"

    @hidden_from_dynamo
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = plain(args), plain(kwargs)
        model = (
            self._under_autocast(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else self._model
        )
        with torch.no_grad(), SharedArrays(lambda: tree_leaves((args, kwargs)), shares_read_only=True) as arrays:
            outputs = model.call(args, kwargs)
        return self._build(iter(arrays.in_kind(outputs)))

    def _under_autocast(self, dtype: torch.dtype) -> _core.Model:
        if dtype not in self._autocast_models:
            self._autocast_models[dtype] = self._model.under_autocast(dtype)
        return self._autocast_models[dtype]


def load(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> _TextFunction | _ExportedProgram:
    """Return the program in a ``.pt2`` file, or the function in a ``.tir`` file, as a callable.

    It takes tensors, NumPy arrays, numbers and containers of them. ``options`` takes ``tier`` and ``fallback``, as
    ``torch.compile`` does, and ``freeze``, which is on unless it says otherwise.
    """
    _private.require(_private.ENGINE)
    settings = parse_options(None, {"freeze": True, **(options or {})})
    if settings.check:
        raise ValueError("check compares with the eager program, and a file has none")
    with torch.inference_mode(False):  # Writes to the weights must be counted.
        program = _core.read_program(os.fsencode(path), settings.tier, settings.fallback, settings.freeze)
    return _TextFunction(program, settings) if isinstance(program, _core.Graph) else _ExportedProgram(program)
