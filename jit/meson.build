jit_core = static_library(
  'tiercel_jit',
  'cpu_schedule.cpp',
  'fusion.cpp',
  'group.cpp',
  'inlining.cpp',
  'kernel_builder.cpp',
  'kernel_ir.cpp',
  'lane_group.cpp',
  'lane_indices.cpp',
  'lane_memory.cpp',
  'layouts.cpp',
  'loop_ir.cpp',
  'lowering.cpp',
  'memory_plan.cpp',
  'pipeline.cpp',
  'split_reductions.cpp',
  'vector_math.cpp',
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

jit = declare_dependency(
  link_with: [jit_core, jit_x86],
  # See jit/x86/baseline.cpp.
  link_args: ['-Wl,--wrap=stderr', '-Wl,--exclude-libs,ALL'],
  dependencies: [ir, cxx.find_library('asmjit', has_headers: 'asmjit/x86.h', static: true)],
)
