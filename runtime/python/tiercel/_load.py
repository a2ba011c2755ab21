"""``tiercel.load``: a file in the text form, as a Python callable."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from tiercel import _core
from tiercel._host import arrays
from tiercel._options import Options, parse_options


class _Loaded:
    def __init__(self, graph: _core.Graph, settings: Options) -> None:
        self.__name__ = graph.name
        self.__signature__ = inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in graph.parameter_names()]
        )
        self._graph, self._settings = graph, settings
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
        outer, met = getattr(arrays, "met", {}), dict[int, tuple[Any, torch.Tensor]]()
        arrays.met = met
        try:
            result = self._functions[dtype](*args)
        finally:
            arrays.met = outer
            _write_back(met)
        return _as_arrays(result, met) if met and not any(isinstance(arg, torch.Tensor) for arg in args) else result


def _write_back(met: dict[int, tuple[Any, torch.Tensor]]) -> None:
    """An array whose memory PyTorch cannot share was copied. NumPy raises if it is read-only."""
    for array, tensor in met.values():
        if tensor.data_ptr() != array.ctypes.data and not tensor.is_inference() and tensor._version > 0:
            array[...] = tensor.numpy()


def _as_arrays(result: Any, met: dict[int, tuple[Any, torch.Tensor]]) -> Any:
    known = {id(tensor): array for array, tensor in met.values()}

    def convert(tensor: torch.Tensor) -> Any:
        if id(tensor) not in known:
            known[id(tensor)] = tensor.numpy(force=True)
        return known[id(tensor)]

    return tree_map_only(torch.Tensor, convert, result)


def load(path: str | os.PathLike[str], options: Mapping[str, Any] | None = None) -> _Loaded:
    """Return the function in a ``.tir`` file, as a callable on tensors, NumPy arrays, numbers and Python objects.

    ``options`` takes ``tier`` and ``fallback``, as ``torch.compile`` does.
    """
    settings = parse_options(None, options)
    if settings.check:
        raise ValueError("check compares with the eager program, and a .tir file has none")
    contents = Path(path).read_bytes()
    try:
        text = contents.decode("utf-16" if contents[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8")
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{path} is not a .tir file: it is not UTF-8 text ({error.reason} at byte {error.start})"
        ) from None
    try:
        return _Loaded(_core.Graph.parse(text), settings)
    except SyntaxError as error:
        raise SyntaxError(f"{path}, {error.msg}") from None
