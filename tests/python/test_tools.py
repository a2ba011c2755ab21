import runpy
from pathlib import Path

import pytest

faults_in = runpy.run_path(Path(__file__).parents[2] / "tools/check_includes.py")["faults_in"]


@pytest.mark.parametrize(
    ("path", "header", "is_allowed"),
    [
        ("runtime/cpu/plan.cpp", '"jit/cpu/pipeline.h"', True),
        ("jit/x86/emitter.h", "<asmjit/x86.h>", True),
        ("ir/ops/view.cpp", '"jit/policy.h"', False),
        ("jit/cuda/emitter.cpp", '"runtime/values/value.h"', False),
        ("ir/graph/graph.cpp", '"ir/ops/op.h"', False),
        ("ir/ops/composite/math.cpp", '"ir/ops/op.h"', True),
        ("jit/passes/cse.cpp", '"jit/policy.h"', True),
        ("jit/cuda/emitter.cpp", '"jit/cpu/pipeline.h"', False),
        ("runtime/cpu/plan.cpp", '"runtime/function.h"', False),
        ("runtime/unlisted/new.cpp", '"ir/support/error.h"', False),
        ("runtime/model.cpp", '"runtime/shell/shell.h"', False),
        ("runtime/api/models.cpp", '"tests/support.h"', False),
        ("jit/code/kernel.cpp", "<llvm-c/Core.h>", False),
        ("runtime/system/cuda_driver.cpp", "<cuda.h>", False),
    ],
)
def test_the_lint_for_includes(path, header, is_allowed):
    assert len(list(faults_in(path, f"#include {header}\n"))) == (not is_allowed)
