"""From PyTorch's graph to ATen ops, by running it on fake tensors and listing what reaches the dispatcher.

Views, in-place ops and autocast's conversions stay as eager would run them: the engine resolves mutation itself.
"""

import contextlib
import enum
import functools
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import rebind_unbacked, statically_known_true, sym_eq
from torch.fx.node import map_arg

from tiercel import _autocast, _control_flow, _core, _functionalized, _private, _triton
from tiercel._devices import DEVICE_TYPES, Autocast, restoring_modes
from tiercel._eligibility import NeedsPyTorch, require_names
from tiercel._fakes import fake_of
from tiercel._host import AUTOCAST, PART
from tiercel._ops import COMPOSITE, NATIVE, functional_form, has_kernel, is_resizing, resize, run_kernel
from tiercel._parts import Part, as_op, transforms_in
from tiercel._places import module_of, source_of
from tiercel._private import (
    FakeTensorMode,
    HigherOrderOperator,
    TorchDispatchMode,
    _AutoDispatchBelowAutograd,
    _cur_sdpa_kernel_backends,
    _disable_current_modes,
    _sdpa_kernel,
    _set_grad_enabled,
    detect_fake_mode,
    enable_python_dispatcher,
    has_effects,
    is_non_overlapping_and_dense_or_false,
    tree_leaves,
    tree_map_only,
)
from tiercel._program import Program
from tiercel._region_options import RegionOptions, options_of_call
from tiercel._regions import Regions
from tiercel._symbols import SYMBOLIC
from tiercel._wrapped import is_wrapped_type
from tiercel._writes import Access, Writes

aten = torch.ops.aten

# Questions about metadata, and promises about it that Dynamo has already guarded.
_METADATA = {
    *("size", "stride", "dim", "numel", "storage_offset", "is_contiguous", "is_same_size"),
    *("is_strides_like_format", "is_non_overlapping_and_dense", "sym_is_contiguous"),
    *("sym_size", "sym_stride", "sym_numel", "sym_storage_offset"),
    *("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size"),
}
# These reach parts of a storage that no tensor spans.
_REALLOCATING = {"resize_", "resize_as_", "set_", "shallow_copy_data_", "resize_storage_bytes_"}
# Eager raises if an `out=` destination of one of these overlaps an operand or another destination.
_REJECTING_OVERLAP = {"aminmax", "cat", "stack", "gather", "index", "index_select", "kthvalue", "take"}
# Calls that do their work without an op, and that tracing sees the whole effect of.
_STATE_CHANGES = {
    "_log_api_usage_once",
    "_set_grad_enabled",
    "_exit_autocast",
    "_exit_inference_mode",
    "_check",
    "_check_is_size",
    "setitem",
    "_sdpa_kernel",
    "lazy_load_decompositions",
}
_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
_INLINED = ("tag_activation_checkpoint", "wrap")
# AOTAutograd's graphs write to no view, so they need not depend on the strides that they were traced with.
_RESHAPES = dict.fromkeys((aten.view.default, aten._unsafe_view.default), "aten.reshape.default")
# Their C++ stand-ins take views, which fails at a symbolic offset.
_SYMBOLIC_IN_PYTHON = (aten.constant_pad_nd.default, aten.rot90.default, aten.as_strided_scatter.default)
_VIEW_SCATTERS = (aten.slice_scatter.default, aten.select_scatter.default, aten.diagonal_scatter.default)


class Stage(enum.Enum):
    INFERENCE = enum.auto()
    FORWARD = enum.auto()
    BACKWARD = enum.auto()


class Translation(NamedTuple):
    graph: _core.Graph
    constants: list[torch.Tensor]  # Further arguments, after the caller's.
    final_grad_mode: bool | None  # If the graph leaves it changed.
    accesses: list[Access]  # By argument.
    data_aliases: list[int]  # The places of the results that come from `.data`.
    has_effects: bool  # Whether running it twice would be noticed outside its arguments.
    regions: dict[str, RegionOptions]  # By name.
    drawn_on: set[torch.device]  # Where it draws random numbers.

    @property
    def written(self) -> list[bool]:
        return [access.is_written for access in self.accesses]


def translate(
    name: str,
    module: GraphModule,
    example_inputs: Sequence[Any],
    stage: Stage = Stage.INFERENCE,
    boundaries: Collection[Node] = (),
) -> Translation:
    """A segment ends before each of the `boundaries`."""
    fake_mode = detect_fake_mode(example_inputs) or FakeTensorMode()
    grad_mode = torch.is_grad_enabled()
    program, regions = Program(name), Regions(name)
    tracer = _Tracer(program, fake_mode, stage, regions, boundaries=boundaries)
    placeholders = module.graph.find_nodes(op="placeholder")
    try:
        inputs = [tracer.add_input(node, value) for node, value in zip(placeholders, example_inputs, strict=True)]
        with restoring_modes(), _restoring_attention(), _AutoDispatchBelowAutograd(), fake_mode, tracer:
            for kind in () if stage is Stage.INFERENCE else DEVICE_TYPES:
                torch.set_autocast_enabled(kind, False)  # Its conversions are in the graph already.
            result = tracer.run(module, inputs)
            final_grad_mode = torch.is_grad_enabled()
        graph = program.finish(result)
    except NeedsPyTorch:
        raise
    except Exception as error:
        # Dynamo has already run these ops on fake tensors, so the program is not at fault.
        raise NeedsPyTorch(f"tracing it failed with {type(error).__name__}: {error}") from error
    accesses = [*map(tracer.writes.access_to, inputs), *[Access(True)] * len(program.constants)]
    aliases = [place for place, y in enumerate(result) if tracer.writes.is_data_alias(y)]
    changed_mode = None if final_grad_mode == grad_mode else final_grad_mode
    return Translation(
        graph, program.constants, changed_mode, accesses, aliases, tracer.has_effects, regions.options, tracer.drawn_on
    )


@contextlib.contextmanager
def _restoring_attention() -> Iterator[None]:
    before = _cur_sdpa_kernel_backends(with_priority=True)
    try:
        yield
    finally:
        if _cur_sdpa_kernel_backends(with_priority=True) != before:
            _sdpa_kernel(before, True)


def _has_effects(body: Any) -> bool:
    graphs = (each.graph for each in body.modules() if isinstance(each, GraphModule))
    targets = (node.target for graph in graphs for node in graph.nodes)
    return any(getattr(op, "namespace", "aten") not in ("aten", "higher_order") for op in targets)


def _shares_storage(outs: Sequence[torch.Tensor], operands: Sequence[Any]) -> bool:
    storages = [x.untyped_storage()._cdata for x in (*outs, *operands) if isinstance(x, torch.Tensor)]
    return any(storages.count(storage) > 1 for storage in storages[: len(outs)])


class _Tracer(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(
        self,
        program: Program,
        fake_mode: Any,
        stage: Stage,
        regions: Regions,
        keep_whole: Collection[str] = (),
        boundaries: Collection[Node] = (),
    ) -> None:
        super().__init__()
        self.writes = Writes()
        self.has_effects = False
        self.drawn_on: set[torch.device] = set()
        self._program = program
        self._fake_mode = fake_mode
        self._stage, self._regions, self._keep_whole, self._boundaries = stage, regions, keep_whole, boundaries
        self._dispatches = 0
        self._twins: dict[int, list[torch.Tensor]] = {}  # Fake tensors that stand for one, if their strides are true.
        self._node: Node | None = None
        self._usual_attention = _cur_sdpa_kernel_backends(with_priority=True)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is off inside a backend, and disabling it again would cost time on every op.

    def add_input(self, node: Node, example: Any) -> Any:
        if not isinstance(example, (torch.Tensor, int, float, *SYMBOLIC)):
            raise NeedsPyTorch(f"an input is a {type(example).__name__}")
        fake = fake_of(example, self._fake_mode)
        self._program.add_parameter(node.name, fake)
        return fake

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        parts = {node: part for part in transforms_in(module) for node in part.nodes}
        for node in module.graph.nodes:
            if node in parts and node is parts[node].nodes[0]:
                values |= self._call_part(parts[node], module, values)
            if node.op == "placeholder" or node in parts:
                continue
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op == "call_module":
                raise NeedsPyTorch(f"it calls the module {node.target}, which Dynamo did not trace")
            else:
                self._program.source = source_of(node) or self._program.source
                self._program.module = module_of(node)
                if node in self._boundaries:
                    self._program.emit("tiercel.boundary.default")
                self._node = node
                values[node] = self._call(node, args, kwargs)
                # What Dynamo learnt about a size read from data then holds for this run's symbol too.
                rebind_unbacked(self._fake_mode.shape_env, node, values[node])
        raise NeedsPyTorch("it has no output")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, program = kwargs or {}, self._program
        self._dispatches += 1
        if isinstance(func, HigherOrderOperator):
            with self:
                return self._call_higher_order(func, func.name(), args, kwargs)
        if any(map(is_wrapped_type, types)):
            return NotImplemented  # The subclass turns it into ops on plain tensors, which come back here.
        if func.namespace == "prim" or (func.namespace == "aten" and func._opname in _METADATA):
            return func(*args, **kwargs)
        if func._opname in _REALLOCATING:
            raise NeedsPyTorch(f"it calls {func}")
        autocast = _autocast.state_inside(func, args, kwargs)
        # A literal's tensor is made once, while tracing, so each call needs a copy of it.
        name = str(aten.lift_fresh_copy.default if func is aten.lift_fresh.default else func)
        is_whole = name in self._keep_whole
        if not is_whole and (result := self._expand(func, name, args, kwargs, autocast)) is not NotImplemented:
            return result
        if self._stage is not Stage.INFERENCE:
            name = _RESHAPES.get(func, name)
            if func in _VIEW_SCATTERS and not is_non_overlapping_and_dense_or_false(args[0]):
                with self:
                    args = (args[0].clone(), *args[1:])
        named = {key: program.operand(arg) for key, arg in kwargs.items()}
        if autocast:
            _autocast.require_no_hidden_conversions(func)
            if name not in NATIVE:
                named[AUTOCAST] = autocast
        value = program.emit(name, *program.operand(args), **named)
        value.is_hosted = is_whole
        self.has_effects |= "c10d" in func.namespace or (func.namespace != "aten" and has_effects(func))
        # PyTorch's own stand-in for a resizing fails on a size that has since been found to be constant.
        run = functools.partial(resize, func) if is_resizing(func) and not kwargs else func
        needs_python = func in _SYMBOLIC_IN_PYTHON and args[0]._has_symbolic_sizes_strides
        with enable_python_dispatcher() if needs_python else contextlib.nullcontext():
            result = run(*args, **kwargs)
        for twin in self._twins.get(id(result), ()) if torch.Tag.inplace_view in func.tags else ():
            if twin is not result:
                run(twin, *args[1:], **kwargs)
        self.writes.note_op(func, args, kwargs, result)
        program.bind(result, value)
        if torch.Tag.nondeterministic_seeded in func.tags:
            self.drawn_on.update(x.device for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        return result

    def _expand(self, func: Any, name: str, args: Any, kwargs: dict[str, Any], autocast: Autocast | None) -> Any:
        """Trace the parts of an op that Tiercel lacks or that autocast reaches into, or return NotImplemented."""
        is_native, kernel = name in NATIVE, None
        if (not is_native or self._is_better_in_parts(func, args)) and has_kernel(func, COMPOSITE):
            kernel = COMPOSITE
        elif autocast:
            kernel = _autocast.kernel_that_converts(func, args, kwargs, autocast)
        if kernel is not None:
            with _autocast.inside(autocast), self:
                return run_kernel(func, kernel, args, kwargs)
        if func is aten.native_dropout.default and self._stage is not Stage.INFERENCE and args[0].is_cpu:
            with self:
                return _functionalized.dropout(*args, **kwargs)
        result = None if is_native else self._as_functional_and_copy(func, args, kwargs)
        return NotImplemented if result is None else result

    def _is_better_in_parts(self, func: Any, args: Any) -> bool:
        if func is aten.scaled_dot_product_attention.default:
            return self._chosen_attention() is not None  # Its kernel heeds the choice, so the graph need not.
        # If this build's draws are not Tiercel's, only the draw then runs in PyTorch.
        return func.namespace == "aten" and func._opname.rstrip("_") in _DROPOUTS and args[2] and args[0].is_cpu

    def _chosen_attention(self) -> list[Any] | None:
        """The kernels that the graph has allowed at this point, if it has made a choice."""
        chosen: list[Any] = _cur_sdpa_kernel_backends(with_priority=True)
        return None if chosen == self._usual_attention else chosen

    def _call_part(self, part: Part, module: GraphModule, values: dict[Node, Any]) -> dict[Node, Any]:
        first = part.nodes[0]
        self._program.source, self._program.module = source_of(first) or self._program.source, module_of(first)
        if any("example_value" not in node.meta for node in part.outputs):
            raise NeedsPyTorch("a block of it ends inside a function transform")
        with _disable_current_modes(), self._fake_mode:
            examples = [node.meta["example_value"] for node in part.outputs]
            result = tree_map_only(
                torch.Tensor,
                lambda x: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device),
                examples,
            )
        body = part.as_module(module)
        self.has_effects |= _has_effects(body)
        self._hand_over(
            part.name, body.forward, [values[node] for node in part.inputs], {}, torch.is_grad_enabled(), result
        )
        for node in part.nodes:
            if node.target is _set_grad_enabled:
                torch.set_grad_enabled(bool(node.args[0]))
        return dict(zip(part.outputs, result, strict=True))

    def _hand_over(
        self, name: str, function: Callable[..., Any], args: Any, kwargs: Any, grad_mode: bool, result: Any
    ) -> None:
        """Emit one op that makes the call in PyTorch. `result` is what it gives on fake tensors."""
        run, operands = as_op(function, args, kwargs, grad_mode, self._chosen_attention())
        self.writes.note(operands, Access(True))
        self.drawn_on.update(x.device for x in tree_leaves(result) if isinstance(x, torch.Tensor))
        self._program.bind(result, self._program.emit(PART + name, run, *self._program.operand(operands)))

    def _as_functional_and_copy(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Trace an `out=` overload whose destinations already fit its results. Return None for any other call."""
        functional, names = functional_form(func)
        if functional is None:
            return None
        outs, others = [kwargs[name] for name in names], {key: x for key, x in kwargs.items() if key not in names}
        if any(formal.name == "dtype" and others.get("dtype") is None for formal in functional._schema.arguments):
            return None  # It would take the destination's.
        if torch.Tag.nondeterministic_seeded in func.tags or torch.Tag.dynamic_output_shape in functional.tags:
            return None
        if func._opname in _REJECTING_OVERLAP and _shares_storage(outs, tree_leaves((args, others))):
            return None
        results = tree_leaves(functional(*args, **others))
        if not all(
            x.dtype == y.dtype and statically_known_true(sym_eq(x.shape, y.shape))
            for x, y in zip(outs, results, strict=True)
        ):
            return None
        with _autocast.inside(None), self:
            for out, result in zip(outs, tree_leaves(functional(*args, **others)), strict=True):
                aten.copy_.default(out, result)
        return outs[0] if len(outs) == 1 else tuple(outs)

    def _call(self, node: Node, args: Any, kwargs: Any) -> Any:
        name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
        if isinstance(node.target, HigherOrderOperator):
            return self._call_higher_order(node.target, name, args, kwargs)
        dispatches = self._dispatches
        if node.target == "contiguous":
            result = self._contiguous(*args, **kwargs)
        elif isinstance(node.target, str):
            result = getattr(args[0], name)(*args[1:], **kwargs)
        else:
            result = node.target(*args, **kwargs)
        if name == "_get_data_attr":
            self.writes.note_data_alias(result)
        if result is None and dispatches == self._dispatches and name not in _STATE_CHANGES:
            raise NeedsPyTorch(f"it calls {name}, whose effect is not an op")
        op = f"{(getattr(node.target, '__module__', None) or '').lstrip('_')}.{name}"
        if isinstance(result, SYMBOLIC) and op in NATIVE and all(isinstance(x, (*SYMBOLIC, int, float)) for x in args):
            self._program.bind(result, self._program.emit(op, *self._program.operand(args)))
        return result

    def _contiguous(self, x: torch.Tensor, **options: Any) -> Any:
        """Always an op: a kernel may lay its result out otherwise than its stand-in for fake tensors does."""
        if (result := x.contiguous(**options)) is not x:
            return result
        value = self._program.emit("aten.contiguous.default", self._program.operand(x), **options)
        with _disable_current_modes(), self._fake_mode:
            result = aten.alias.default(x)
        self._program.bind(result, value)
        self._twins[id(result)] = self._twins.setdefault(id(x), [x])
        self._twins[id(x)].append(result)
        if self.writes.is_data_alias(x):
            self.writes.note_data_alias(result)
        return result

    def _call_higher_order(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in _INLINED:
            return self.run(args[0], args[1:])
        if name in _functionalized.TRACERS:
            return _functionalized.TRACERS[name](self._program, *args, **kwargs)
        if name in _triton.TRACERS:
            require_names(_private.TRITON)
            self.writes.note(kwargs, Access(True))
            return _triton.TRACERS[name](self._program, **kwargs)
        with _disable_current_modes(), self._fake_mode:
            result = op(*args, **kwargs)
        if name == "invoke_subgraph":
            self._call_region(args[0], args[1], args[2:], result)
        elif name in _control_flow.TRACERS:
            _control_flow.TRACERS[name](self._program, self.run, args[:4], result)
        else:
            bodies = (x for x in tree_leaves((args, kwargs)) if isinstance(x, GraphModule))
            self.has_effects |= result is None or any(map(_has_effects, bodies))
            self._hand_over(name, op, args, kwargs, False, result)
        return result

    def _call_region(self, body: GraphModule, identifier: str, operands: Sequence[Any], result: Any) -> None:
        assert self._node is not None
        region = self._regions.for_call(body, options_of_call(self._node, body), operands, self._trace_region)
        self._regions.explain_backward(identifier, body, region, operands)
        for operand, access in zip(operands, region.accesses, strict=True):
            self.writes.note(operand, access)
        call = self._program.emit(identifier, *self._program.operand([*operands, *region.constants]))
        call.callee = region.callee
        self._program.bind(result, call)

    def _trace_region(self, program: Program, body: GraphModule, inputs: Sequence[Any], options: RegionOptions) -> Any:
        tracer = _Tracer(program, self._fake_mode, self._stage, self._regions, options.keep_whole)
        with _disable_current_modes(), self._fake_mode, tracer:
            result = tracer.run(body, inputs)
        self.has_effects |= tracer.has_effects
        self.drawn_on |= tracer.drawn_on
        return result, list(map(tracer.writes.access_to, inputs))

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        with _disable_current_modes():
            fake = self._fake_mode.from_tensor(value, static_shapes=True)
        self._program.bind(fake, self._program.operand(value))
        return fake
