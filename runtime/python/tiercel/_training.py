"""Graphs that need gradients. AOTAutograd derives a forward and a backward graph, and each climbs the tiers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._functorch.partitioners import default_partition, min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from tiercel import _core
from tiercel._autograd import Node, find_function, match_eager
from tiercel._backward import pruned, release_points
from tiercel._eligibility import NeedsPyTorch
from tiercel._native import Compiled, entry_of, function_of, hosted
from tiercel._options import Options
from tiercel._region_options import marked_bodies, partitioner_of, tag_bodies
from tiercel._regions import inline_regions
from tiercel._tracer import Stage, translate

Boxed = Callable[[list[Any]], Any]

_OVERLAPS = "it needs gradients, and writes to an input that overlaps another"
# PyTorch writes these in terms of ops that Tiercel has. The common gradients are native, since tracing is slow.
_DECOMPOSED = (
    *("binary_cross_entropy_backward", "huber_loss_backward", "mse_loss_backward", "smooth_l1_loss_backward"),
    *("soft_margin_loss_backward", "elu_backward", "glu_backward", "logit_backward", "mish_backward"),
    *("log_sigmoid_forward", "log_sigmoid_backward", "softplus_backward", "_prelu_kernel_backward"),
    *("unfold_backward", "native_dropout_backward", "_unsafe_index_put", "hardshrink_backward", "softshrink_backward"),
    "detach",  # It becomes an alias. The partitioner would save whatever is detached, however cheap.
)


def compile_for_training(name: str, module: GraphModule, example_inputs: Sequence[Any], settings: Options) -> Compiled:
    tag_bodies(module, are_regions=True)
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
        partition_fn=_partition,
        decompositions=_decompositions(module),
        keep_inference_input_mutations=True,
    )
    try:
        # A donated buffer would forbid retain_graph, and the other would pass generators to the graphs.
        with torch._functorch.config.patch(donated_buffer=False, graphsafe_rng_functionalization=False):
            compiled: Compiled = backend(module, example_inputs)
    except (NeedsPyTorch, RestartAnalysis):
        raise
    except Exception as error:
        raise NeedsPyTorch(f"deriving its backward failed with {type(error).__name__}: {error}") from error
    inputs = graphs.metadata.input_info
    if len(inputs) != len(example_inputs):
        raise NeedsPyTorch(_OVERLAPS)  # AOTAutograd has merged them, at offsets that nothing guards.
    inline_regions(module)  # From here on it runs only in eager.
    if function := find_function(graphs.metadata):
        match_eager(function, graphs.node, None if graphs.has_effects else module, graphs.drawn_on)
    written = [place for place, info in enumerate(inputs) if info.mutates_data]
    if not written:
        return compiled

    @functools.cache
    def in_pytorch() -> Compiled:
        return hosted(name, module, NeedsPyTorch(_OVERLAPS), settings)

    def run(*args: Any) -> Any:
        # AOTAutograd takes it for granted that inputs which were apart stay apart.
        return (in_pytorch() if _core.overlaps(args, written) else compiled)(*args)

    return run


def _decompositions(module: GraphModule) -> dict[Any, Callable[..., Any]]:
    whole = {op for _, options in marked_bodies(module) for op in options.keep_whole}
    table = torch._decomp.get_decompositions([getattr(torch.ops.aten, name) for name in _DECOMPOSED])
    return {op: decomposition for op, decomposition in table.items() if str(op) not in whole}


def _partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    partition = default_partition if partitioner_of(joint) == "default" else min_cut_rematerialization_partition
    return partition(joint, *args, **kwargs)


class _Graphs:
    def __init__(self, name: str, settings: Options) -> None:
        self.node = Node()
        self.metadata: Any = None
        self.has_effects = False
        self.drawn_on: set[torch.device] = set()
        self._name, self._settings = name, settings

    def forward(self, module: GraphModule, example_inputs: Sequence[Any]) -> Boxed:
        self.metadata = TracingContext.get().fw_metadata
        return _boxed(self._compile(self._name, module, example_inputs, Stage.FORWARD))

    def backward(self, module: GraphModule, example_inputs: Sequence[Any]) -> Boxed:
        """AOTAutograd asks for this along with the forward graph when sizes are saved, but it can always wait."""
        examples = list(example_inputs)

        @functools.cache
        def without(unused: frozenset[int]) -> Boxed:
            name = "_".join([self._name, "backward", *(f"without_{place}" for place in sorted(unused))])
            graph = pruned(module, unused, self.node.tangent_count) if unused else module
            try:
                return self._compile(name, graph, examples, Stage.BACKWARD)
            except NeedsPyTorch as reason:
                run = hosted(name, graph, reason, self._settings)
                return lambda args: run(*args)

        return _boxed(lambda args: without(self.node.unused_tangents)(args))

    def _compile(self, name: str, module: GraphModule, examples: Sequence[Any], stage: Stage) -> Boxed:
        translation = translate(
            name, module, examples, stage, release_points(module) if stage is Stage.BACKWARD else ()
        )
        self.has_effects |= translation.has_effects
        self.drawn_on |= translation.drawn_on
        function, constants = function_of(translation, stage, self._settings), translation.constants
        if self._settings.check:
            entry = entry_of(function, translation, module, self._settings)
            return lambda args: list(entry(*args, *constants))

        def run(args: list[Any]) -> list[Any]:
            args += constants
            return list(function.consume(args))

        return run


def _boxed(function: Boxed) -> Boxed:
    function._boxed_call = True  # type: ignore[attr-defined]
    return function
