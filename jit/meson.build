jit_core = static_library(
  'tiercel_jit',
  'code/disk_cache.cpp',
  'code/kernel.cpp',
  'code/perf_map.cpp',
  'cpu/contractions/attention.cpp',
  'cpu/contractions/depthwise.cpp',
  'cpu/contractions/division.cpp',
  'cpu/contractions/expansion.cpp',
  'cpu/contractions/matrix_vector.cpp',
  'cpu/contractions/orientation.cpp',
  'cpu/contractions/quantized.cpp',
  'cpu/contractions/strips.cpp',
  'cpu/contractions/tile_blocks.cpp',
  'cpu/contractions/tile_writer.cpp',
  'cpu/contractions/tiled.cpp',
  'cpu/lanes/bfloat16_pairs.cpp',
  'cpu/lanes/costly_arms.cpp',
  'cpu/lanes/kernel_context.cpp',
  'cpu/lanes/lane_group.cpp',
  'cpu/lanes/lane_indices.cpp',
  'cpu/lanes/lane_memory.cpp',
  'cpu/lanes/loop_writer.cpp',
  'cpu/lanes/turns.cpp',
  'cpu/lanes/vector_math.cpp',
  'cpu/lowering.cpp',
  'cpu/pieces.cpp',
  'cpu/pipeline.cpp',
  'cpu/scans.cpp',
  'cpu/schedule.cpp',
  'cpu/transposition.cpp',
  'cpu/verify/accesses.cpp',
  'cpu/verify/lane_bounds.cpp',
  'cpu/verify/plan_verifier.cpp',
  'cpu/verify/structure.cpp',
  'kernel/kernel_builder.cpp',
  'kernel/kernel_ir.cpp',
  'kernel/target.cpp',
  'llvm/arithmetic.cpp',
  'llvm/dot_products.cpp',
  'llvm/module_text.cpp',
  'loops/attention_fusion.cpp',
  'loops/expansion_fusion.cpp',
  'loops/fusion.cpp',
  'loops/fusion_group.cpp',
  'loops/hidden_keys.cpp',
  'loops/loop_ir.cpp',
  'loops/matching.cpp',
  'loops/memory_plan.cpp',
  'loops/stencils.cpp',
  'loops/step_pattern.cpp',
  'loops/step_summary.cpp',
  'passes/contractions.cpp',
  'passes/cse.cpp',
  'passes/dce.cpp',
  'passes/filter_gradient.cpp',
  'passes/fold.cpp',
  'passes/freezing.cpp',
  'passes/index_growth.cpp',
  'passes/inlining.cpp',
  'passes/layouts.cpp',
  'passes/pass_list.cpp',
  'passes/prepare_contractions.cpp',
  'passes/regrouping.cpp',
  'passes/split_depths.cpp',
  'passes/split_reductions.cpp',
  'passes/writes.cpp',
  kwargs: with_pch,
  dependencies: ir,
)

jit_x86 = static_library(
  'tiercel_jit_x86',
  'x86/arithmetic.cpp',
  'x86/baseline.cpp',
  'x86/emitter.cpp',
  'x86/masks.cpp',
  'x86/memory.cpp',
  cpp_args: '-DASMJIT_STATIC',
  implicit_include_directories: false,
  dependencies: ir,
)

# Linked statically and hidden, since a process may hold another LLVM, such as Triton's.
llvm_parts = ['orcjit', 'scalaropts', 'irreader', 'x86codegen']
llvm_links = run_command(llvm_config, '--link-static', '--ldflags', '--libs', llvm_parts, check: true).stdout().split()

jit_llvm = static_library(
  'tiercel_jit_llvm',
  'llvm/orc.cpp',
  cpp_args: [
    '-isystem' + llvm_headers,
    '-DTIERCEL_VERSION="@0@"'.format(meson.project_version()),
  ],
  implicit_include_directories: false,
  dependencies: ir,
)

subdir('cuda')

# A sanitizer's runtime is a static library too, and must export its malloc.
hiding = sanitize == 'none' ? ['-Wl,--exclude-libs,ALL'] : []

jit = declare_dependency(
  link_with: [jit_core, jit_x86, jit_llvm, jit_cuda],
  # See jit/x86/baseline.cpp.
  link_args: ['-Wl,--wrap=stderr', '-Wl,--gc-sections'] + hiding + llvm_links,
  dependencies: [ir, dependency('zlib'), dependency('libzstd'), cxx.find_library('asmjit', has_headers: 'asmjit/x86.h', static: true)],
)
