"""``tiercel.load``: an exported program, or a file in the text form, as a Python callable."""

import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tiercel import _core
from tiercel._host import arrays
from tiercel._nesting import builder_of, plain
from tiercel._options import Options, parse_options

# By id: each NumPy array that a call has met, and the tensor over its memory.
Arrays = dict[int, tuple[Any, torch.Tensor]]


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

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = self.__signature__.bind(*args, **kwargs).args
        dtype = torch.get_default_dtype()
        if dtype not in self._functions:
            tier, fallback = self._settings.tier, self._settings.fallback
            self._functions[dtype] = _core.Function(self._graph, tier, fallback, dtype, _core.Mode.Direct)
        with SharedArrays() as met:
            result = self._functions[dtype](*args)
        return _as_arrays(result, met) if met and not any(isinstance(arg, torch.Tensor) for arg in args) else result


class _ExportedProgram(Loaded):
    def __init__(self, model: _core.Model) -> None:
        self.__name__ = model.name()
        self.program = self._model = model
        self._build = builder_of(model.result_tree())

    def __repr__(self) -> str:
        return f"<Tiercel model {self._model.signature()}>"

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = plain(args), plain(kwargs)
        with torch.no_grad(), SharedArrays() as met:
            outputs = self._model.call(args, kwargs)
        if met and not any(isinstance(leaf, torch.Tensor) for leaf in tree_leaves((args, kwargs))):
            outputs = _as_arrays(outputs, met)
        return self._build(iter(outputs))


class SharedArrays:
    """Inside it, the engine takes NumPy arrays as tensors."""

    def __enter__(self) -> Arrays:
        self._outer: Arrays = getattr(arrays, "met", {})
        arrays.met = {}
        return arrays.met

    def __exit__(self, *exception: object) -> None:
        met, arrays.met = arrays.met, self._outer
        # An array whose memory PyTorch cannot share was copied. NumPy raises if it is read-only.
        for array, tensor in met.values():
            if tensor.data_ptr() != array.ctypes.data and not tensor.is_inference() and tensor._version > 0:
                array[...] = tensor.numpy()


def _as_arrays(result: Any, met: Arrays) -> Any:
    known = {id(tensor): array for array, tensor in met.values()}

    def convert(tensor: torch.Tensor) -> Any:
        if id(tensor) not in known:
            known[id(tensor)] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
        return known[id(tensor)]

    return tree_map_only(torch.Tensor, convert, result)


def load(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> _TextFunction | _ExportedProgram:
    """Return the program in a ``.pt2`` file, or the function in a ``.tir`` file, as a callable.

    It takes tensors, NumPy arrays, numbers and containers of them. ``options`` takes ``tier`` and ``fallback``, as
    ``torch.compile`` does, and ``freeze``, which is on unless it says otherwise.
    """
    settings = parse_options(None, {"freeze": True, **(options or {})})
    if settings.check:
        raise ValueError("check compares with the eager program, and a file has none")
    with torch.inference_mode(False):  # Writes to the weights must be counted.
        program = _core.read_program(os.fsencode(path), settings.tier, settings.fallback, settings.freeze)
    return _TextFunction(program, settings) if isinstance(program, _core.Graph) else _ExportedProgram(program)
