"""Takes out of a backward graph what no gradient reaches. Zeros in its place could make 0 times infinity."""

import operator
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node

from tiercel._backward import tangents_of

aten = torch.ops.aten

_FIRST_OPERAND = 2  # Of a region's call, after its body and its name.


def pruned(module: GraphModule, unused: frozenset[int], tangent_count: int) -> GraphModule:
    """`unused` counts among the tangents. A region's output may be unused even where none of the graph's is."""
    places = list(tangents_of(module.graph))
    dead_places = frozenset(places[number] for number in unused) if len(places) == tangent_count else frozenset()
    result, dead_results = _Pruner().prune(module, _Tangents(frozenset(places) - dead_places, dead_places))
    if dead_results:
        output: Any = result.graph.output_node()
        output.args = (tuple(None if place in dead_results else y for place, y in enumerate(output.args[0])),)
        result.recompile()
    return result


class _Tangents(NamedTuple):
    """Places among a graph's arguments."""

    live: frozenset[int]
    dead: frozenset[int]


class _Pruned(NamedTuple):
    module: GraphModule
    dead_results: frozenset[int] = frozenset()


class _Pruner:
    def __init__(self) -> None:
        self._done: dict[tuple[GraphModule, _Tangents], _Pruned] = {}  # So that calls still share a body.

    def prune(self, module: GraphModule, tangents: _Tangents) -> _Pruned:
        if (module, tangents) not in self._done:
            self._done[module, tangents] = self._prune(module, tangents)
        return self._done[module, tangents]

    def _prune(self, module: GraphModule, tangents: _Tangents) -> _Pruned:
        if not tangents.dead and not any(map(_calls_a_region, module.graph.nodes)):
            return _Pruned(module)
        graph = Graph()
        graph.output(graph.graph_copy(module.graph, {}))
        copy = GraphModule(module, graph)
        copy.meta = module.meta
        arguments = graph.find_nodes(op="placeholder")
        live, dead = ({arguments[place] for place in places} for places in tangents)
        has_changed = bool(dead)
        for node in list(graph.nodes):
            inputs = node.all_input_nodes
            if node.op == "output" or node in dead or isinstance(node.meta.get("val"), torch.SymInt):
                continue
            if not live.isdisjoint(inputs) or node.target is aten.copy_.default:
                live.add(node)
                if _calls_a_region(node):
                    has_changed |= self._prune_region(copy, node, live, dead)
                for zero in dead.intersection(inputs):
                    _read_zeros_instead(node, zero)
            elif not dead.isdisjoint(inputs):
                dead.add(node)
        if not has_changed:
            return _Pruned(module)
        copy.recompile()
        results: Any = graph.output_node().args[0]
        return _Pruned(copy, frozenset(place for place, y in enumerate(results) if y in dead))

    def _prune_region(self, caller: GraphModule, call: Node, live: set[Node], dead: set[Node]) -> bool:
        """Adds to `dead` the results that no gradient reaches. Returns whether the call has a new body."""
        attribute: Any = call.args[0]
        body, operands = caller.get_submodule(attribute.target), call.args[_FIRST_OPERAND:]
        assert isinstance(body, GraphModule)
        places = [place for place, x in enumerate(operands) if x in dead or _stands_for_no_gradient(x)]
        reached = frozenset(place for place, x in enumerate(operands) if x in live)
        new_body, dead_results = self.prune(body, _Tangents(reached, frozenset(places)))
        if new_body is body:
            return False
        name = "_".join([attribute.target, "without", *map(str, places)])
        caller.add_submodule(name, new_body)
        with caller.graph.inserting_before(call):
            call.update_arg(0, caller.graph.get_attr(name))
        dead.update(user for user in call.users if user.target is operator.getitem and user.args[1] in dead_results)
        return True


def _calls_a_region(node: Node) -> bool:
    return node.target is torch.ops.higher_order.invoke_subgraph


def _stands_for_no_gradient(operand: Any) -> bool:
    """Autograd passes zeros to a region for an output that its caller did not use. The program's own have a source."""
    if not isinstance(operand, Node) or "source_fn_stack" in operand.meta:
        return False
    is_zeros = operand.target is aten.zeros.default or (operand.target is aten.full.default and operand.args[1] == 0)
    return bool(is_zeros) and operand.meta.get("partitioner_tag") == "is_backward"


def _read_zeros_instead(node: Node, dead: Node) -> None:
    with node.graph.inserting_before(node):
        zeros = node.graph.call_function(aten.zeros_like.default, (dead,))
    zeros.meta = {"val": dead.meta.get("val")}
    node.replace_input_with(dead, zeros)
