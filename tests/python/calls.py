"""Compares one call of a function with eager's, on the interpreter and then on a compiled tier."""

import copy
import functools
import math
import warnings

import torch
from torch._dynamo.exc import TorchDynamoException
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import tiercel
from compare import counting, facts_of, seed_generators, tensors
from marked import incidents_of, traced_call
from reference import Reference, unchanged
from suite import DYNAMOS, HOSTED, IN_PYTHON, NATIVE, RAISED, RAISED_BY_HOST, UNSTEADY, WRONG, Outcome
from tiercel._backend import backend

INTERNAL = "internal error in Tiercel"
# A valid call may defeat the tracer only by needing its tensors' data.
FAILED_TO_TRACE = "Tiercel.* failed with (?!.*(DataDependent|DynamicOutputShape|data is not allocated))"
ERROR_TYPES = (IndexError, ValueError, TypeError, AssertionError, RuntimeError, Exception)


def describe(args):
    def shown(x):
        if not isinstance(x, torch.Tensor):
            return x
        is_plain = x.layout != torch.strided or x.is_contiguous()
        return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}{'' if is_plain else x.stride()}"

    return " ".join(str(tree_map(shown, args)).replace("'", "").split())[:300]


def _gist(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:250]}"


def copied(args, convert=unchanged):
    """Tensors keep their strides and offsets, and what they share. Each is a leaf."""
    memo, made = {}, {}

    def copy_of(x):
        if isinstance(x, torch.nn.Module):
            return copy.deepcopy(x)._apply(convert)
        if not isinstance(x, torch.Tensor):
            return convert(x) if isinstance(x, torch.dtype) else x
        if id(x) not in made:
            own = copy.deepcopy(x.detach(), memo) if x.layout == torch.strided else x.detach().clone()
            made[id(x)] = convert(own).requires_grad_(x.requires_grad)
        return made[id(x)]

    return tree_map(copy_of, args)


def _state_of(args):
    modules = [x for x in tree_leaves(args) if isinstance(x, torch.nn.Module)]
    return tensors(args) + [x for module in modules for x in (*module.parameters(), *module.buffers())]


def gradients_of(result, args):
    """The tangents are the same numbers in every dtype."""
    generator = torch.Generator().manual_seed(2)
    roots = [y if y.layout == torch.strided else y.to_dense() for y in tensors(result) if y.requires_grad]
    leaves = [x for x in _state_of(args) if x.requires_grad]
    with _disable_current_modes():
        tangents = [(torch.randint(-127, 128, y.shape, generator=generator) / 64).to(y) for y in roots]
    return torch.autograd.grad(roots, leaves, tangents, allow_unused=True) if roots and leaves else ()


def observe(fn, args, backward, convert=unchanged):
    """All that a caller can see of the call."""
    args = copied(args, convert)
    versions = [x._version for x in tensors(args)]
    seed_generators()
    with torch.set_grad_enabled(backward):
        result = fn(*args)
        seen = {"result": tree_leaves(result), "inputs": _state_of(args)}
        if backward:
            seen |= {"tracked": [y.requires_grad for y in tensors(result)], "gradients": gradients_of(result, args)}
        elif all(x.layout == torch.strided for x in tensors((result, args))):
            seen["facts"] = repr(facts_of(result, args, versions))
    return seen


def tier_fault(gained, tier):
    if gained.compile_failures:
        return "a compilation failed"
    # A call that leaves all of its ops to PyTorch counts as interpreted, and one that Dynamo keeps does not count.
    if not gained.calls or (gained.host_ops and not gained.variants_compiled):
        return None
    return None if {tier, "cuda"} & set(gained.calls) else f"it ran on {gained.calls}, and not on the {tier} tier"


def _has_no_work(fn, args):
    """A function that only hands back its arguments leaves nothing to compile."""
    args = copied(args)
    versions = {id(x): x._version for x in tensors(args)}
    return all(versions.get(id(x)) == x._version for x in tensors((fn(*args), args)))


def _compare_errors(compiled, args, backward, wanted):
    kind = next(kind for kind in ERROR_TYPES if isinstance(wanted, kind))
    for _ in range(2):
        with counting() as gained:
            try:
                observe(compiled, args, backward)
            except Exception as error:
                raised = error
            else:
                return Outcome(WRONG, f"it returned, where eager raises {_gist(wanted)}")
        if is_declined(raised):
            return Outcome(RAISED)
        if INTERNAL in str(raised) or not isinstance(raised, kind | TorchDynamoException):
            return Outcome(WRONG, f"{_gist(raised)}, where eager raises {_gist(wanted)}")
    is_pytorchs = gained.host_ops or isinstance(raised, TorchDynamoException) or str(wanted) in str(raised)
    return Outcome(RAISED_BY_HOST if is_pytorchs else RAISED)


def is_declined(error):
    return "fallback is off" in str(error) and INTERNAL not in str(error)


def _is_unsteady(reference, fn, args, backward):
    """Whether eager differs from itself. It may read stray memory, so each run has other tensors around it."""
    runs = []
    for filling in (math.nan, 1e30, 0, -7, math.nan, 3):
        runs.append([torch.full([x.numel()], filling) for x in tensors(args)])
        runs.append(observe(fn, args, backward))
        if reference.fault(runs[-1]):
            return True
    return False


def compare_call(compiled, fn, args, tier, backward=False, is_one_op=False):
    """`compiled` is `fn` under Tiercel, and has not been called yet."""
    try:
        reference = Reference(functools.partial(observe, fn, args, backward), is_one_op)
    except Exception as wanted:
        return _compare_errors(compiled, args, backward, wanted)
    # On a GPU, the first call may find an op to leave to PyTorch, and the second then records again.
    is_on_gpu = torch.cuda.is_initialized()
    for expected in ("interpreter", *[None] * 2 * is_on_gpu, tier):
        try:
            with counting() as gained, warnings.catch_warnings():
                warnings.filterwarnings("error", FAILED_TO_TRACE)
                seen = observe(compiled, args, backward)
        except Exception as error:
            return Outcome(HOSTED) if is_declined(error) else Outcome(WRONG, f"{expected}: {_gist(error)}")
        if fault := reference.fault(seen):
            is_unsteady = gained.host_ops and _is_unsteady(reference, fn, args, backward)
            return Outcome(UNSTEADY if is_unsteady else WRONG, f"{expected}: {fault}")
        if expected and (fault := tier_fault(gained, expected)) and not _has_no_work(fn, args):
            return Outcome(WRONG, fault)
    return Outcome(NATIVE if gained.calls and not gained.host_ops else HOSTED, host_ops=frozenset(gained.host_ops))


def of_tensors(fn, args):
    """The call as a function of the tensors and dtypes among its arguments, and those."""
    leaves, structure = tree_flatten(args)
    places = [place for place, x in enumerate(leaves) if isinstance(x, torch.Tensor | torch.dtype)]

    def call(*values):
        given = dict(zip(places, values, strict=True))
        return fn(*tree_unflatten([given.get(place, x) for place, x in enumerate(leaves)], structure))

    return call, [leaves[place] for place in places]


def compare_graph(fn, args, tier):
    """Hands the backend a graph whose one node is the call, as Dynamo does for a function that it allows whole."""
    call, values = of_tensors(lambda *given: tree_leaves(fn(*given)), args)
    graph = torch.fx.Graph()
    operands = [graph.placeholder(f"x{i}") if isinstance(x, torch.Tensor) else x for i, x in enumerate(values)]
    graph.output(graph.call_function(call, tuple(operands)))
    module = torch.fx.GraphModule({}, graph)
    fake_mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    examples = [fake_mode.from_tensor(x.detach(), static_shapes=True) for x in tensors(values)]
    for node, example in zip(graph.nodes, examples, strict=False):
        node.meta["example_value"] = example
    with torch.no_grad(), fake_mode:
        function = backend(module, examples, options={"tier": tier})
    return compare_call(lambda *given: function(*tensors(given)), call, values, tier)


def compare_marked(fn, args, tier):
    """Through tiercel.jit, whose first call is plain, whose second is watched, and whose others replay."""
    call, values = of_tensors(fn, args)
    marked = tiercel.jit(call, tier=tier)
    try:
        reference = Reference(functools.partial(observe, call, values, False), False)
    except Exception as wanted:
        return _compare_errors(marked, values, False, wanted)
    for stage in ("plain", "watched", *["replayed"] * (3 if torch.cuda.is_initialized() else 1)):
        try:
            seen, gained, entered = traced_call(observe, marked, values, False)
        except Exception as error:
            return Outcome(WRONG, f"{stage}: {_gist(error)}")
        if fault := reference.fault(seen):
            is_unsteady = _is_unsteady(reference, call, values, False)
            return Outcome(UNSTEADY if is_unsteady else WRONG, f"{stage}: {fault}")
    if call.__code__ in entered:
        with torch.no_grad():
            return Outcome(IN_PYTHON, "; ".join(incidents_of(marked, *copied(values))))
    return Outcome(HOSTED if gained.host_ops else NATIVE, host_ops=frozenset(gained.host_ops))


def compare_compiled(fn, args, tier, backward):
    """Through torch.compile. A difference that is the same when PyTorch runs Dynamo's graph is counted apart."""

    def outcome_of(**how):
        torch._dynamo.reset()
        return compare_call(torch.compile(fn, **how), fn, args, tier, backward)

    outcome = outcome_of(backend="tiercel", options={"tier": tier})
    is_dynamos = outcome.kind == WRONG and outcome_of(backend="eager")[:2] == outcome[:2]
    return outcome._replace(kind=DYNAMOS) if is_dynamos else outcome
