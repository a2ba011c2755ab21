"""PyTorch's private names: where they are listed, and what a missing one costs."""

import ast
import json
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

import tiercel
from compare import counting
from tiercel import _private

SOURCES = [path for path in Path(tiercel.__file__).parent.rglob("*.py") if path.name != "_private.py"]
FEATURES = {name: value for name, value in vars(_private).items() if isinstance(value, _private.Feature)}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_no_other_module_uses_a_name_that_is_not_checked():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    imported = [
        f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    assert [path for path in imported if path[0] == "torch" and any(map(is_private, path))] == []
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and is_private(node.attr)]
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    paths = [path for feature in _private.FEATURES for path in _private.paths_of(feature)]
    listed = {path.replace(":", ".").rpartition(".")[2] for path in paths}
    # No class has these to look up: a module's own tables, and the methods of Transformers' experts.
    of_instances = {"_parameters", "_buffers", "_modules", "_apply_gate", "_apply_post_expert_norm"}
    assert {node.attr for node in attributes} - own - listed == of_instances


def test_this_pytorch_has_every_name():
    has_no_reuse = torch.__version__ < "2.16" and not _private.exists("torch._dynamo.variables:invoke_subgraph")
    needed = [feature for feature in _private.FEATURES if not (has_no_reuse and feature is _private.REGION_REUSE)]
    assert [path for feature in needed for path in _private.paths_of(feature) if not _private.exists(path)] == []


def test_a_loaded_function_runs_without_dynamo_and_without_the_private_allocator(tmp_path):
    (path := tmp_path / "f.tir").write_text("def f(x):\n    x.add_(1)\n    return x * 2")
    script = f"""
import sys, torch, warnings
del torch._C._dynamo.guards._empty_strided_cpu
with warnings.catch_warnings(record=True) as seen:
    import tiercel
    f, x = tiercel.load({str(path)!r}), torch.zeros(1)
    print([f(x).item() for _ in range(3)], x._version, tiercel.stats()["calls"]["baseline"])
print("torch._dynamo" in sys.modules, ["_empty_strided_cpu" in str(each.message) for each in seen])
"""
    assert run_python("-c", script) == "[2.0, 4.0, 6.0] 3 2\nFalse [True]\n"


def test_dynamo_stays_out_of_a_loaded_function(tmp_path):
    (path := tmp_path / "f.tir").write_text("def f(x):\n    return x * 2")
    loaded, graphs = tiercel.load(path), []
    compiled = torch.compile(lambda x: loaded(x.sin()).cos(), backend=lambda graph, _: graphs.append(graph) or graph)
    with warnings.catch_warnings(action="error", category=UserWarning), counting() as gained:
        torch.testing.assert_close(compiled(torch.ones(3)), (torch.ones(3).sin() * 2).cos())
    assert (len(graphs), gained.calls) == (2, {"interpreter": 1})


def features_with(path):
    return {name for name, feature in FEATURES.items() if path in _private.paths_of(feature)}


@pytest.mark.full
@pytest.mark.parametrize("name", FEATURES)
def test_a_missing_name_costs_one_warning_for_each_feature_and_no_result(name):
    path = min(reversed(_private.paths_of(FEATURES[name])), key=lambda path: len(features_with(path)))
    said = json.loads(run_python("lacking.py", path))
    unused = {"SKIPPING", "TRITON", "EXPORTED_NODES"}
    unused |= set() if _private.exists("torch._dynamo.variables:invoke_subgraph") else {"REGION_REUSE"}
    costs = sorted(warning.partition(", so ")[2] for warning in said["warnings"])
    assert costs == sorted(FEATURES[lost].cost for lost in features_with(path) - unused)
    assert said["is_native"] == (name not in ("ENGINE", "TRACING"))
