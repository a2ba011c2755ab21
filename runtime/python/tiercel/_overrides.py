"""``tiercel.override_ops``: eager's own calls of chosen ops run Tiercel's kernels."""

import collections
import contextlib
import functools
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from tiercel import _core, _private
from tiercel._devices import DEVICE_TYPES
from tiercel._ops import NATIVE, functional_form, has_kernel, overloads_named
from tiercel._private import (
    _dispatch_has_computed_kernel_for_dispatch_key,
)

# Those of the devices that this build of PyTorch has.
_DISPATCH_KEYS = [kind.upper() for kind in DEVICE_TYPES if kind == "cpu" or torch.backends.cuda.is_built()]

_lock = threading.Lock()
_libraries: dict[Any, torch.library.Library] = {}
_open_blocks: collections.Counter[Any] = collections.Counter()


@contextlib.contextmanager
def override_ops(ops: Iterable[Any]) -> Iterator[None]:
    """Inside the block, these ATen ops run Tiercel's kernels on CPU and CUDA tensors, in every thread.

    A name such as ``"clamp"`` stands for the op's functional, in-place and ``out=`` forms. A call that Tiercel has no
    kernel for runs PyTorch's own, and is counted in ``stats()["host_ops"]``.
    """
    if not (_private.has(_private.ENGINE) and _private.has(_private.OVERRIDES)):
        ops = ()
    chosen = set()
    for name in [ops] if isinstance(ops, str) else ops:
        forms = [op for op in overloads_named([name], with_inplace=True) if _can_override(op)]
        if not forms or (all(functional_form(op)[1] for op in forms) and len(overloads_named([name])) > 1):
            raise ValueError(f"{name} cannot be overridden: it is a view, is made of other ops, or is not native")
        chosen.update(forms)
    with contextlib.ExitStack() as stack:
        for op in chosen:
            stack.enter_context(_overriding(op))
        yield


def _can_override(op: Any) -> bool:
    is_view = op.is_view or torch.Tag.inplace_view in op.tags
    is_native = str(op) in NATIVE or functional_form(op)[0] is not None
    takes_tensors = any("Tensor" in str(formal.type) and not formal.is_out for formal in op._schema.arguments)
    own_keys = ("CPU", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
    has_own = any(has_kernel(op, key) for key in own_keys)
    return is_native and takes_tensors and has_own and not is_view and not has_kernel(op, "CompositeImplicitAutograd")


@contextlib.contextmanager
def _overriding(op: Any) -> Iterator[None]:
    with _lock, warnings.catch_warnings(action="ignore"):  # PyTorch warns that a kernel is replaced.
        if op not in _libraries:
            library = torch.library.Library("aten", "IMPL")
            for key in filter(
                functools.partial(_dispatch_has_computed_kernel_for_dispatch_key, op.name()), _DISPATCH_KEYS
            ):
                kernel = torch.compiler.disable(functools.partial(_run, op, torch.library.get_kernel(op, key)))
                library.impl(op, kernel, key, with_keyset=True)
            _libraries[op] = library
        _open_blocks[op] += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks[op] -= 1
            if not _open_blocks[op]:
                _libraries.pop(op)._destroy()


@functools.lru_cache(maxsize=4096)
def _function(op: Any, count: int, keywords: tuple[str, ...], dtype: torch.dtype, kinds: Any) -> Any:
    """`kinds` keeps calls of other dtypes, ranks and devices from using up the same function's variants."""
    functional, outs = functional_form(op)
    names = [f"a{place}" for place in range(count + len(keywords))]
    named = dict(zip(keywords, names[count:], strict=True))
    arguments = names[:count] + [f"{key}={name}" for key, name in named.items() if key not in outs]
    lines = [f"y = {functional or op}({', '.join(arguments)})"]
    pairs = [("y" if len(outs) == 1 else f"y[{place}]", named[key]) for place, key in enumerate(outs)]
    if pairs:
        # If a destination does not fit, it returns what each would have to be.
        fits = " and ".join(f"{y}.shape == {out}.shape and {y}.dtype == {out}.dtype" for y, out in pairs)
        needs = "".join(f"({y}.shape, {y}.stride(), {y}.dtype), " for y, _ in pairs)
        lines += [f"if not ({fits}): return ({needs})", *(f"{out}.copy_({y})" for y, out in pairs)]
    else:
        lines.append("return y")
    graph = _core.Graph.parse("\n    ".join([f"def {op.__name__.replace('.', '_')}({', '.join(names)}):", *lines]))
    return _core.Function(graph, "optimized", False, dtype, _core.Mode.Uncounted).entry()


def _run(op: Any, original: Any, keyset: Any, /, *args: Any, **kwargs: Any) -> Any:
    values = (*args, *kwargs.values())
    kinds: Any = tuple((x.dtype, x.dim(), x.get_device()) if isinstance(x, torch.Tensor) else type(x) for x in values)
    function = _function(op, len(args), tuple(kwargs), torch.get_default_dtype(), kinds)
    outs = [kwargs[name] for name in functional_form(op)[1]]
    try:
        result = function(*values)
        if not outs:
            return result
        if result is None or (_resize(outs, result) and function(*values) is None):
            return outs[0] if len(outs) == 1 else tuple(outs)
        reason = "a destination has other sizes or another dtype than the result"
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        reason = str(error)  # If the call is at fault, PyTorch raises its own error.
    _core.count_hosted_graph(op.__name__, {str(op): 1}, reason)
    return original.call_boxed(keyset, *_with_tensors_for_numbers(op, args), **kwargs)


def _resize(outs: Sequence[torch.Tensor], needs: Sequence[Any]) -> bool:
    """As eager does without a word, if they are empty."""
    if any(out.numel() or out.dtype != dtype for out, (_, _, dtype) in zip(outs, needs, strict=True)):
        return False
    for out, (sizes, strides, _) in zip(outs, needs, strict=True):
        out.resize_(sizes).as_strided_(sizes, strides)
    return True


def _with_tensors_for_numbers(op: Any, args: Sequence[Any]) -> list[Any]:
    """The 1 of `x + 1` arrives as a number, and PyTorch's kernel takes only tensors."""
    like = next((x for x in args if isinstance(x, torch.Tensor)), 0)
    return [
        torch.scalar_tensor(x, dtype=torch.result_type(like, x), device="cpu")
        if isinstance(x, int | float | complex) and str(formal.type) == "Tensor"
        else x
        for x, formal in zip(args, op._schema.arguments, strict=False)
    ]
