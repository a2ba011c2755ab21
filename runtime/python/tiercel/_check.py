"""``options={"check": True}``: eager runs beside each tier's first call, and a difference is traced to its op."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tiercel import _core
from tiercel._devices import Generators
from tiercel._private import tree_leaves

if TYPE_CHECKING:  # It imports Dynamo.
    from tiercel._tracer import Translation

# Relative to the whole tensor's norm, since sums in another order differ most in their smallest elements.
_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def _copies(args: Sequence[Any], chosen: Sequence[bool]) -> list[Any]:
    """Copy the storages of the chosen tensors, and keep how all the tensors share them."""
    storages = {
        arg.untyped_storage().data_ptr(): arg.untyped_storage().clone()
        for arg, wanted in zip(args, chosen, strict=True)
        if wanted and isinstance(arg, torch.Tensor)
    }

    def copy(arg: Any) -> Any:
        if not isinstance(arg, torch.Tensor) or (storage := storages.get(arg.untyped_storage().data_ptr())) is None:
            return arg
        made = torch.empty(0, dtype=arg.dtype, device=arg.device)
        made.set_(storage, arg.storage_offset(), arg.shape, arg.stride())
        return made.conj() if arg.is_conj() else made

    made: dict[int, Any] = {}
    return [made.setdefault(id(arg), copy(arg)) for arg in args]


def _difference(got: Any, want: Any) -> str | None:
    if not isinstance(got, torch.Tensor) or not isinstance(want, torch.Tensor):
        if isinstance(got, float) and isinstance(want, float):
            return _difference(torch.tensor(got), torch.tensor(want))
        return None if type(got) is type(want) and got == want else f"{got!r} where eager has {want!r}"
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} where eager has {want.dtype}{list(want.shape)}"
    if got is want or got.is_complex():
        return None if got is want else _difference(*(torch.view_as_real(z.resolve_conj()) for z in (got, want)))
    inexact = got.isfinite() & want.isfinite() if got.dtype in _TOLERANCES else torch.zeros_like(got, dtype=torch.bool)
    if wrong := int(((got != want) & ~(got.isnan() & want.isnan()) & ~inexact).sum()):
        return f"{wrong} of {got.numel()} elements differ"
    error, size = (got[inexact].double() - want[inexact].double()).norm(), want[inexact].double().norm()
    return f"the relative error is {error / size:.2g}" if error > size * _TOLERANCES.get(got.dtype, 0) else None


def _first_difference(got: Any, want: Any) -> str | None:
    return next(filter(None, map(_difference, tree_leaves(got), tree_leaves(want))), None)


@dataclasses.dataclass
class _Snapshot:
    """The inputs of a call and the states of the generators, from before it."""

    args: list[Any]
    written: Sequence[bool]
    generators: Generators

    def replay(self, function: Callable[..., Any]) -> Any:
        args = _copies(self.args, self.written)
        with self.generators.rewound(), torch.no_grad():
            return function(*args), args


def _locate(graph: _core.Graph, mode: _core.Mode, snapshot: _Snapshot, tier: str) -> str:
    """Search for the shortest start of the graph that differs from the same ops run in PyTorch."""

    def difference(end: int) -> str | None:
        prefix, dtype = graph.prefix(end), torch.get_default_dtype()
        ours = _core.Function(prefix, "optimized" if tier == "cuda" else tier, True, dtype, mode)
        snapshot.replay(ours)
        theirs = _core.Function(prefix.hosted(), "interpreter", True, dtype, mode)
        return _first_difference(snapshot.replay(ours), snapshot.replay(theirs))

    ends = graph.top_level_nodes()
    place = bisect.bisect_left(ends, True, lo=1, key=lambda end: difference(end) is not None)
    if place == len(ends):
        return "Each ATen op agrees with PyTorch's, so the fault is in how the graph was translated to them."
    name, source = graph.describe_node(ends[place - 1])
    return f"The first op that differs is {name or 'in a branch or a loop'}: {difference(ends[place])}.\n  {source}"


def _checking(
    function: _core.Function,
    graph: _core.Graph,
    mode: _core.Mode,
    written: Sequence[bool],
    drawn_on: Iterable[torch.device],
    eager: Callable[..., Any],
) -> Callable[..., tuple[Any, str | None]]:
    """Gives the result, and what is wrong with it."""

    def run(*args: Any) -> tuple[Any, str | None]:
        snapshot = _Snapshot(_copies(args, written), written, Generators(drawn_on))
        first_runs, calls = function.first_runs(), _core.stats()["calls"]
        result = function(*args)
        if function.first_runs() == first_runs:
            return result, None
        tier = next(name for name, total in _core.stats()["calls"].items() if total > calls[name])
        if fault := _first_difference((result, list(args)), snapshot.replay(eager)):
            where = _locate(graph, mode, snapshot, tier)
            return result, f"Tiercel's check: the {tier} tier differs from eager ({fault}). {where}"
        return result, None

    return run


def checked(function: _core.Function, translation: "Translation", eager: Callable[..., Any]) -> Callable[..., Any]:
    count = len(translation.written) - len(translation.constants)
    facts = translation.graph, _core.Mode.Captured, translation.written, translation.drawn_on
    checking = _checking(function, *facts, lambda *inputs: eager(*inputs[:count]))

    def run(*args: Any) -> Any:
        result, fault = checking(*args)
        if fault:
            raise RuntimeError(fault)
        return result

    return run


def checked_script(
    graph: _core.Graph, tier: str, fallback: bool, frozen: Sequence[int], written: Sequence[bool]
) -> Callable[..., tuple[Any, str | None]]:
    """For `tiercel.jit`, eager is the script's own ops, run one by one in PyTorch."""
    dtype, mode = torch.get_default_dtype(), _core.Mode.Replayed
    eager = _core.Function(graph.hosted(), "interpreter", True, dtype, mode)
    gpus = [generator.device for generator in torch.cuda.default_generators]
    return _checking(_core.Function(graph, tier, fallback, dtype, mode, frozen), graph, mode, written, gpus, eager)
