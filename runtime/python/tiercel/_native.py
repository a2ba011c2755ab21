"""From a graph of PyTorch's to something that runs it."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel import _core
from tiercel._check import checked
from tiercel._checkpoints import restore_checkpoints
from tiercel._custom_functions import restore_custom_functions
from tiercel._dynamo_history import encodable, titled
from tiercel._eligibility import LacksName, NeedsPyTorch
from tiercel._options import Options
from tiercel._places import source_of
from tiercel._tracer import Stage, Translation

Compiled = Callable[..., Any]


def function_of(
    translation: Translation, stage: Stage, settings: Options, frozen: Sequence[int] = ()
) -> _core.Function:
    regions = {
        name: ((stage is Stage.BACKWARD and own.backward_tier) or own.tier or settings.tier, own.max_variants)
        for name, own in translation.regions.items()
    }
    mode = _core.Mode.Captured if stage is Stage.INFERENCE else _core.Mode.Uncounted
    dtype = torch.get_default_dtype()
    return _core.Function(translation.graph, settings.tier, settings.fallback, dtype, mode, frozen, regions)


def entry_of(function: _core.Function, translation: Translation, module: GraphModule, settings: Options) -> Compiled:
    """It takes the translation's constants after the module's arguments."""
    if settings.check and not translation.has_effects:
        return checked(function, translation, module.forward)
    if settings.check:
        name = translation.graph.name
        warnings.warn(
            f"Tiercel does not check {name}, because running it in eager too would repeat its effects", stacklevel=2
        )
    return function.entry()


class Fallback:
    """A graph's runs in PyTorch as a whole, for one reason. Each is counted, and the first gives a warning."""

    def __init__(self, name: str, ops: dict[str, int], reason: NeedsPyTorch, settings: Options) -> None:
        if not settings.fallback:
            raise RuntimeError(f"this graph would run in PyTorch, because {reason} (fallback is off)") from reason
        self._name, self._ops, self._why = name, ops, str(reason)
        self._has_warned = isinstance(reason, LacksName)

    def note_run(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            cause = self._why.partition("\n")[0]
            warnings.warn(
                f"Tiercel: {titled(self._name)} runs in PyTorch, because {cause}", RuntimeWarning, stacklevel=2
            )
        _core.count_hosted_graph(self._name, self._ops, self._why)


def restore_for_eager(module: GraphModule) -> None:
    """Some of Dynamo's ops are right only when they are traced."""
    restore_custom_functions(module)
    restore_checkpoints(module)


def hosted(name: str, module: GraphModule, reason: NeedsPyTorch, settings: Options) -> Compiled:
    """Run the whole graph eagerly, and count its ops under the names that the program called them by."""
    calls = (node.target for node in module.graph.nodes if node.op.startswith("call_"))
    ops = dict(collections.Counter(getattr(target, "__name__", str(target)) for target in calls))
    fallback = Fallback(name, ops, reason, settings)
    restore_for_eager(module)
    why, place = str(reason), encodable(next(filter(None, map(source_of, module.graph.nodes)), ""))

    def run(*args: Any) -> Any:
        fallback.note_run()
        with _core.running_whole(name, why, place):
            return module.forward(*args)

    return run
