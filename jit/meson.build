jit_core = static_library(
  'tiercel_jit',
  'contractions/attention.cpp',
  'contractions/attention_fusion.cpp',
  'contractions/depthwise.cpp',
  'contractions/filter_gradient.cpp',
  'contractions/matching.cpp',
  'contractions/matrix_vector.cpp',
  'contractions/orientation.cpp',
  'contractions/prepare.cpp',
  'contractions/tile_writer.cpp',
  'contractions/tiled.cpp',
  'cpu_schedule.cpp',
  'disk_cache.cpp',
  'freezing.cpp',
  'fusion.cpp',
  'group.cpp',
  'index_growth.cpp',
  'inlining.cpp',
  'kernel.cpp',
  'kernel_builder.cpp',
  'kernel_context.cpp',
  'kernel_ir.cpp',
  'lane_group.cpp',
  'lane_indices.cpp',
  'lane_memory.cpp',
  'layouts.cpp',
  'llvm/arithmetic.cpp',
  'llvm/module_text.cpp',
  'loop_ir.cpp',
  'loop_writer.cpp',
  'lowering.cpp',
  'memory_plan.cpp',
  'perf_map.cpp',
  'pipeline.cpp',
  'regrouping.cpp',
  'split_reductions.cpp',
  'step_pattern.cpp',
  'step_summary.cpp',
  'target.cpp',
  'vector_math.cpp',
  'verify/accesses.cpp',
  'verify/lane_bounds.cpp',
  'verify/plan_verifier.cpp',
  'verify/structure.cpp',
  'writes.cpp',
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
llvm_parts = ['orcjit', 'passes', 'irreader', 'x86codegen']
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
