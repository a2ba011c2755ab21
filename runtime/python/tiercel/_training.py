"""Graphs that need gradients. AOTAutograd derives a forward and a backward graph, and each climbs the tiers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel import _core, _private
from tiercel._autocast import require_visible_conversions, uses_autocast
from tiercel._autograd import Node, Request, find_function, match_eager
from tiercel._backward import release_points, tangents_of, under_autocast
from tiercel._decompositions import decompositions, with_eagers_kernels
from tiercel._eligibility import NeedsPyTorch
from tiercel._native import Compiled, entry_of, function_of, hosted
from tiercel._options import Options
from tiercel._overwritten import LEAST_LOGGED
from tiercel._partition import partition
from tiercel._parts import transforms_in
from tiercel._private import RestartAnalysis, TracingContext, aot_autograd
from tiercel._pruning import pruned
from tiercel._region_options import tag_bodies
from tiercel._regions import inline_regions
from tiercel._tracer import Stage, translate
from tiercel._writes import keeping_versions, watching_versions

Boxed = Callable[[list[Any]], Any]

_OVERLAPS = "it needs gradients, and writes to an input that overlaps another"
_CONFIG = {
    "donated_buffer": False,  # It would forbid retain_graph.
    "graphsafe_rng_functionalization": False,  # It would pass generators to the graphs.
    "backward_pass_autocast": "off",  # What matters is the state when the backward is called.
}


def compile_for_training(name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    if any(part.name != "vmap" for part in transforms_in(module)):  # AOTAutograd turns that one into plain ops.
        raise NeedsPyTorch("it needs gradients through a function transform other than vmap")
    require_visible_conversions(module, example_inputs)
    # Older versions round a region's gradients as if the autocast blocks inside it were not there.
    is_inlined = torch.__version__ < "2.16" and uses_autocast(module) and inline_regions(module)
    tag_bodies(module, are_regions=not is_inlined)
    try:
        return _compile(name, module, example_inputs, settings)
    except NeedsPyTorch as reason:
        # AOTAutograd refuses a region that writes to its inputs. Inlined layers still share their kernels.
        if not inline_regions(module):
            raise
        _core.remark(name, f"its regions are inlined, because {reason}")
        tag_bodies(module, are_regions=False)
        return _compile(name, module, example_inputs, settings)


def _compile(name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    graphs = _Graphs(name, settings)
    backend = aot_autograd(
        fw_compiler=graphs.forward,
        bw_compiler=graphs.backward,
        partition_fn=graphs.partition,
        decompositions=decompositions(module),
        keep_inference_input_mutations=True,
    )
    try:
        with _private.patch(_CONFIG), with_eagers_kernels(), watching_versions(module) as graphs.counted:
            compiled: Compiled = backend(module, example_inputs)
    except (NeedsPyTorch, RestartAnalysis):
        raise
    except Exception as error:
        raise NeedsPyTorch(f"deriving its backward failed with {type(error).__name__}: {error}") from error
    inputs = graphs.metadata.input_info
    if len(inputs) != len(example_inputs):
        raise NeedsPyTorch(_OVERLAPS)  # AOTAutograd has merged them, at offsets that nothing guards.
    inline_regions(module)  # From here on it runs only in eager.
    if graphs.has_backward:
        function = find_function(graphs.metadata)
        match_eager(
            name,
            function,
            graphs.node,
            None if graphs.has_effects else module,
            graphs.drawn_on,
            graphs.logged,
            settings,
        )
    written = [place for place, info in enumerate(inputs) if info.mutates_data]
    if not written:
        return compiled
    # AOTAutograd does these writes after the graph, by an op that counts them.
    kept = [place for place in graphs.metadata.mutated_inp_runtime_indices if place not in graphs.counted]
    compiled = keeping_versions(compiled, kept, ())

    @functools.cache
    def in_pytorch() -> Compiled:
        return hosted(name, module, NeedsPyTorch(_OVERLAPS), settings)

    def run(*args: Any) -> Any:
        # AOTAutograd takes it for granted that inputs which were apart stay apart.
        return (in_pytorch() if _core.overlaps(args, written) else compiled)(*args)

    return run


class _Graphs:
    def __init__(self, name: str, settings: Options) -> None:
        self.node = Node()
        self.metadata: Any = None
        self.counted: set[int] = set()  # The inputs whose versions go up in eager.
        self.logged: dict[int, bool] = {}  # The inputs whose overwritten parts are noted, and whether each is counted.
        self.has_backward = self.has_effects = False
        self.drawn_on: set[torch.device] = set()
        self._name, self._settings = name, settings

    def partition(self, *args: Any, **kwargs: Any) -> Any:
        self.has_backward = True
        return partition(*args, **kwargs)

    def forward(self, module: GraphModule, example_inputs: Sequence[Any]) -> Boxed:
        self.metadata = TracingContext.get().fw_metadata
        bumped = self.metadata.mutated_graph_handled_indices_seen_by_autograd
        bumped[:] = [place for place in bumped if place in self.counted]
        return _boxed(self._compile(self._name, module, example_inputs, Stage.FORWARD))

    def backward(self, module: GraphModule, example_inputs: Sequence[Any]) -> Boxed:
        """AOTAutograd asks for this along with the forward graph when sizes are saved, but it can always wait."""
        examples = list(example_inputs)

        @functools.cache
        def form_for(request: Request) -> Boxed:
            unused, _, autocast, _ = request
            parts = [*(f"without_{place}" for place in sorted(unused)), *(["under_autocast"] if autocast else [])]
            name = "_".join([self._name, "backward", *parts])
            with _core.translating(name):
                return make_form(name, request)

        def make_form(name: str, request: Request) -> Boxed:
            unused, tangent_count, autocast, obstacle = request
            graph = pruned(module, unused, tangent_count)
            graph = under_autocast(graph, autocast) if autocast else graph
            if obstacle:
                whole = hosted(name, graph, NeedsPyTorch(obstacle), self._settings)
                return functools.partial(self.node.run_in_pytorch, whole, list(tangents_of(graph.graph)))
            try:
                return self._compile(name, graph, examples, Stage.BACKWARD)
            except NeedsPyTorch as reason:
                run = hosted(name, graph, reason, self._settings)
                return lambda args: run(*args)

        return _boxed(lambda args: form_for(self.node.request)(args))

    def _compile(self, name: str, module: GraphModule, examples: Sequence[Any], stage: Stage) -> Boxed:
        translation = translate(
            name, module, examples, stage, release_points(module) if stage is Stage.BACKWARD else ()
        )
        self.has_effects |= translation.has_effects
        self.drawn_on |= translation.drawn_on
        logged = self._inputs_to_log(examples) if stage is Stage.FORWARD else set()
        self.logged |= {place: place in self.counted for place in translation.graph.restore_writes(logged)}
        function, constants = function_of(translation, stage, self._settings), translation.constants
        if self._settings.check:
            entry = entry_of(function, translation, module, self._settings)
            return lambda args: list(entry(*args, *constants))

        def run(args: list[Any]) -> list[Any]:
            args += constants
            results = list(function.consume(args))
            if logged:
                self.node.overwritten = results.pop()
            return results

        return run

    def _inputs_to_log(self, examples: Sequence[Any]) -> set[int]:
        """The large ones that the forward writes to. To run again in eager, a call needs them as they were."""
        if not self.has_backward or self._settings.check or self.metadata.tokens:
            return set()
        sizes = {
            place: examples[place].numel() for place, info in enumerate(self.metadata.input_info) if info.mutates_data
        }
        hints = {place: size if isinstance(size, int) else size.node.hint or 0 for place, size in sizes.items()}
        return {place for place, size in hints.items() if size >= LEAST_LOGGED}


def _boxed(function: Boxed) -> Boxed:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function
