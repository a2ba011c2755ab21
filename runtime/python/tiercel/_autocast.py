"""Autocast inside ops. In eager it stays on within any op that it has no rule for, and converts what that op calls.

PyTorch turns it off for a dispatch mode, so the state is read from before the dispatch. The rules are the dispatcher's.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter
from torch.overrides import enable_reentrant_dispatch

from tiercel._devices import DEVICE_TYPES, Autocast, autocast_state, autocasting, restoring_modes
from tiercel._eligibility import NeedsPyTorch
from tiercel._fakes import fake_of
from tiercel._ops import COMPOSITE, has_kernel, run_kernel
from tiercel._private import (
    DispatchKey,
    OpOverload,
    TorchDispatchMode,
    _AutoDispatchBelowADInplaceOrView,
    _AutoDispatchBelowAutograd,
    _DisableAutocast,
    _dispatch_kernel_for_dispatch_key_is_fallthrough,
    _enter_autocast,
    _is_any_autocast_enabled,
    detect_fake_mode,
    tree_leaves,
)

# These call products, though autograd has a formula for the whole. Not every such kernel is safe on fake tensors, so
# they cannot be searched for.
_MADE_OF_PRODUCTS = {"convolution", "affine_grid_generator", "_trilinear", "_euclidean_dist", "linalg_pinv"}
_EXPLICIT = (DispatchKey.CompositeExplicitAutograd, DispatchKey.CompositeExplicitAutogradNonFunctional)


def has_rule(func: Any, kind: str) -> bool:
    key = f"Autocast{kind.upper()}"
    return has_kernel(func, key) and not _dispatch_kernel_for_dispatch_key_is_fallthrough(func.name(), key)


def _kinds_on(state: Autocast) -> set[str]:
    return {kind for kind, (_, is_on) in zip(DEVICE_TYPES, state, strict=True) if is_on}


def state_inside(func: Any, args: Any, kwargs: dict[str, Any]) -> Autocast | None:
    """For an op that is being dispatched to a mode: what its kernel would run under, or None if that is nothing."""
    with enable_reentrant_dispatch():
        if not _is_any_autocast_enabled():
            return None
        outside = autocast_state()
    tensors = (x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor))
    kinds = {x.device.type for x in tensors if x.is_floating_point()}
    state = tuple(
        (dtype, is_on and kind in kinds and not has_rule(func, kind))
        for kind, (dtype, is_on) in zip(DEVICE_TYPES, outside, strict=True)
    )
    return state if _kinds_on(state) else None


@contextlib.contextmanager
def inside(state: Autocast | None) -> Iterator[None]:
    """Runs a kernel from within a mode, under the state that `state_inside` gave."""
    casting = autocasting(state) if state else _DisableAutocast()
    # The op's caller marks its result as a view, which the kernel's own ops must not have done.
    with enable_reentrant_dispatch(), _AutoDispatchBelowADInplaceOrView(), casting:
        yield


def _expand(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return run_kernel(func, COMPOSITE, args, kwargs)
    except RuntimeError:
        if COMPOSITE not in func.py_kernels:
            raise
        return func.py_kernels[COMPOSITE](*args, **kwargs)  # It is there for symbolic sizes.


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class _Search(_Mode):
    """Looks through composite ops for one that autocast has a rule for."""

    def __init__(self, kinds: set[str]) -> None:
        super().__init__()
        self.has_found = False
        self._kinds = kinds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.has_found = self.has_found or any(has_rule(func, kind) for kind in self._kinds)
        if self.has_found or func.namespace != "aten" or func.is_view or not has_kernel(func, COMPOSITE):
            return func(*args, **kwargs or {})
        with self:
            return _expand(func, args, kwargs or {})


def kernel_that_converts(func: Any, args: Any, kwargs: dict[str, Any], state: Autocast) -> DispatchKey | None:
    """The op's kernel, if that calls an op which autocast has a rule for."""
    if func.namespace != "aten" or func.is_view or torch.Tag.inplace_view in func.tags:
        return None
    if not has_kernel(func, COMPOSITE):
        return next((key for key in _EXPLICIT if func._opname in _MADE_OF_PRODUCTS and has_kernel(func, key)), None)
    search, sizes = _Search(_kinds_on(state)), getattr(detect_fake_mode(args), "shape_env", None)
    with contextlib.ExitStack() as stack:
        if sizes is not None:
            stack.enter_context(sizes.ignore_fresh_unbacked_symbols())
            stack.enter_context(sizes.suppress_guards())
        # Some kernels cannot run on fake tensors, and what they called before they failed is all that can be known.
        with contextlib.suppress(Exception), search:
            _expand(func, args, kwargs)
    return COMPOSITE if search.has_found else None


def require_no_hidden_conversions(func: Any) -> None:
    """The fake kernels of these know nothing of the dtypes that their real ones give under autocast."""
    is_custom = func.namespace not in ("aten", "prims") and "c10d" not in func.namespace
    if is_custom or func._opname == "_transformer_encoder_layer_fwd":
        raise NeedsPyTorch(f"it calls {func} under autocast")


class _Audit(_Mode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_op = isinstance(func, OpOverload) and func.namespace != "prim"
        state = state_inside(func, args, kwargs) if is_op else None
        if state and not func.is_view and has_kernel(func, COMPOSITE):
            with inside(state), self:
                return _expand(func, args, kwargs)
        if state:
            require_no_hidden_conversions(func)
            if kernel_that_converts(func, args, kwargs, state):
                raise NeedsPyTorch(f"it needs the gradient of {func}, inside which autocast converts")
        return func(*args, **kwargs)


class _BodiesInLine(Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = getattr(target, "__name__", "")
        if name in ("invoke_subgraph", "autograd_function_apply"):
            result = _BodiesInLine(args[0]).run(*args[2:])
            return result if name == "invoke_subgraph" else result[0]
        if name == "tag_activation_checkpoint":
            return _BodiesInLine(args[0]).run(*args[1:])
        return super().call_function(target, args, kwargs)


def uses_autocast(module: GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    return any(graph.find_nodes(op="call_function", target=_enter_autocast) for graph in graphs)


def require_visible_conversions(module: GraphModule, examples: Sequence[Any]) -> None:
    """AOTAutograd sees autocast's conversions down to the ops that have gradients of their own, and no further."""
    if not (_is_any_autocast_enabled() or uses_autocast(module)):
        return
    fake_mode: Any = detect_fake_mode(examples)
    sizes = fake_mode.shape_env
    fakes = [fake_of(x, fake_mode) for x in examples]
    try:
        with restoring_modes(), _AutoDispatchBelowAutograd(), fake_mode:
            inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in fakes]  # AOTAutograd gets them next.
            with sizes.ignore_fresh_unbacked_symbols(), sizes.suppress_guards(), _Audit():
                _BodiesInLine(module).run(*inputs)
    except NeedsPyTorch as reason:
        raise NeedsPyTorch(str(reason).partition("\n")[0]) from None  # The interpreter appends its node.
    except Exception:
        return  # Some graphs run only with autograd on, and AOTAutograd reports any real fault.
