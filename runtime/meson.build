runtime_dependencies = [
  jit,
  dependency('dl'),
  dependency('openmp'),
  dependency('threads'),
  fetched_libraries,
]

runtime_blocks = static_library(
  'tiercel_runtime_blocks',
  'interpreter/block_program.cpp',
  'interpreter/draws.cpp',
  'interpreter/quantized_product.cpp',
  'interpreter/sorting.cpp',
  'values/elements.cpp',
  'values/generator.cpp',
  implicit_include_directories: false,
  dependencies: [ir, dependency('openmp')],
  override_options: ['optimization=3'],
)

runtime_doors = static_library(
  'tiercel_runtime_doors',
  'interpreter/onednn.cpp',
  'system/allocator.cpp',
  implicit_include_directories: false,
  dependencies: [ir, dependency('openmp'), fetched_headers],
)

subdir('interpreter')

runtime_core = static_library(
  'tiercel_runtime',
  'cpu/division_report.cpp',
  'cpu/executor.cpp',
  'cpu/frozen_weights.cpp',
  'cpu/jobs.cpp',
  'cpu/plan.cpp',
  'cpu/promotion.cpp',
  'cuda/cublas.cpp',
  'cuda/cudnn.cpp',
  'cuda/executor.cpp',
  'cuda/module.cpp',
  'cuda/plan.cpp',
  'cuda/replays.cpp',
  'events/events.cpp',
  'events/log.cpp',
  'events/tier.cpp',
  'function.cpp',
  'hosted_ops.cpp',
  'inputs.cpp',
  'interpreter/host_steps.cpp',
  interpreter_sources,
  'model.cpp',
  'recorder/guards.cpp',
  'recorder/host_rules.cpp',
  'recorder/lessons.cpp',
  'recorder/object_model.cpp',
  'recorder/ordered_steps.cpp',
  'recorder/predictions.cpp',
  'recorder/recorder.cpp',
  'recorder/recording_text.cpp',
  'recorder/segment_inputs.cpp',
  'recorder/segment_outputs.cpp',
  'system/compiler_thread.cpp',
  'system/cuda_driver.cpp',
  'system/interruption.cpp',
  'system/threads.cpp',
  'target/executor.cpp',
  'values/complex.cpp',
  'values/host.cpp',
  'values/object.cpp',
  'values/transfer.cpp',
  'values/value.cpp',
  'variant.cpp',
  'variant_table.cpp',
  kwargs: with_pch,
  dependencies: runtime_dependencies,
)

runtime = declare_dependency(link_with: [runtime_core, runtime_blocks, runtime_doors], dependencies: runtime_dependencies)

subdir('profile')
subdir('shell')
subdir('python')
subdir('api')

core = python.extension_module(
  '_core',
  'python/stub.cpp',
  include_directories: root,
  implicit_include_directories: false,
  link_with: shared,
  subdir: 'tiercel',
  install: true,
  install_rpath: for_wheel ? '$ORIGIN' : get_option('prefix') / get_option('libdir'),
)

alias_target('product', core, command)
