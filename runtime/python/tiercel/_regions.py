"""The regions of one graph. Calls whose bodies translate alike share one function."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tiercel import _core
from tiercel._devices import autocast_state
from tiercel._private import _disable_current_modes
from tiercel._program import Program
from tiercel._region_options import RegionOptions
from tiercel._writes import Access

# Runs a body on its inputs. Returns its result, and what it does to each of them.
Trace = Callable[[Program, GraphModule, Sequence[Any], RegionOptions], tuple[Any, list[Access]]]


@dataclasses.dataclass
class Region:
    callee: _core.Callee
    constants: list[torch.Tensor]  # Further arguments, after the caller's.
    accesses: list[Access]  # By argument.


class Regions:
    def __init__(self, graph_name: str) -> None:
        self.options: dict[str, RegionOptions] = {}  # By name.
        self._graph_name = graph_name
        self._by_call: dict[Any, Region] = {}
        self._by_text: dict[Any, _core.Callee] = {}
        self._first_backward: dict[str, tuple[_core.Callee, str, list[Any]]] = {}

    def for_call(self, body: GraphModule, options: RegionOptions, operands: Sequence[Any], trace: Trace) -> Region:
        key = _key(body, options, operands)
        if key not in self._by_call:
            program = Program("region")
            with _disable_current_modes():  # Other calls may not pass one tensor twice.
                inputs = [x.detach() if isinstance(x, torch.Tensor) else x for x in operands]
            for place, node in enumerate(body.graph.find_nodes(op="placeholder")):
                # Dynamo's names come from the call site, and would keep equal bodies apart.
                program.add_parameter(node.name if "tangents" in node.name else f"argument_{place}", inputs[place])
            result, accesses = trace(program, body, inputs, options)
            self._by_call[key] = Region(self._share(program.finish(result), options, body), program.constants, accesses)
        return self._by_call[key]

    def _share(self, graph: _core.Graph, options: RegionOptions, body: GraphModule) -> _core.Callee:
        text = str(graph)
        # The text does not tell one complex number, or other object of PyTorch's, from another.
        key = text, options, body if "<host object>" in text else None
        if key not in self._by_text:
            graph.name = f"{self._graph_name}_region_{len(self._by_text)}"
            self._by_text[key], self.options[graph.name] = _core.Callee(graph), options
        return self._by_text[key]

    def explain_backward(self, identifier: str, body: GraphModule, region: Region, operands: Sequence[Any]) -> None:
        """PyTorch traces a backward for each pattern of tangents. Log why, if the two could not share a function."""
        if not (match := re.fullmatch(r"(partitioned_bw_.*)_\d+", identifier)):
            return
        names = (node.name for node in body.graph.find_nodes(op="placeholder"))
        tangents = [(n, x) for n, x in zip(names, operands, strict=True) if "tangent" in n and torch.is_tensor(x)]
        storages = [x.untyped_storage()._cdata for _, x in tangents]
        pattern = [
            f"{name} with strides {x.stride()}" + f" in the memory of {tangents[first][0]}" * (first != place)
            for place, (name, x) in enumerate(tangents)
            for first in [storages.index(storages[place])]
        ]
        callee, known, before = self._first_backward.setdefault(match[1], (region.callee, identifier, pattern))
        if callee is not region.callee and known != identifier:
            _core.remark(
                self._graph_name,
                f"a region needs another backward: it got {'; '.join(pattern)}, and the first got {'; '.join(before)}",
            )


def inline_regions(module: GraphModule) -> bool:
    """Make each region a plain call of its body, as it is in eager. Return whether there were any."""
    found = False
    for each in module.modules():
        if isinstance(each, GraphModule):
            calls = each.graph.find_nodes(op="call_function", target=torch.ops.higher_order.invoke_subgraph)
            for node in calls:
                with each.graph.inserting_before(node):
                    call = each.graph.call_module(node.args[0].target, node.args[2:])
                node.replace_all_uses_with(call, propagate_meta=True)
                each.graph.erase_node(node)
            if calls:
                found = True
                each.recompile()
    return found


def _key(body: GraphModule, options: RegionOptions, operands: Sequence[Any]) -> Any:
    kinds = str([(x.dtype, x.device, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in operands])
    return body, options, kinds, autocast_state()
