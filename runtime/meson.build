runtime_dependencies = [
  jit,
  dependency('dl'),
  dependency('openmp'),
  dependency('threads'),
  cxx.find_library('dnnl', has_headers: 'dnnl.h'),
]

runtime_blocks = static_library(
  'tiercel_runtime_blocks',
  'block_program.cpp',
  'elements.cpp',
  implicit_include_directories: false,
  dependencies: ir,
  override_options: ['optimization=3'],
)

runtime_core = static_library(
  'tiercel_runtime',
  'allocator.cpp',
  'compiler_thread.cpp',
  'cuda/cublas.cpp',
  'cuda/cudnn.cpp',
  'cuda/driver.cpp',
  'cuda/module.cpp',
  'cuda/plan.cpp',
  'cuda/promotion.cpp',
  'cuda/replays.cpp',
  'events.cpp',
  'exporter.cpp',
  'frozen_weights.cpp',
  'function.cpp',
  'guards.cpp',
  'host.cpp',
  'importer.cpp',
  'inputs.cpp',
  'interpreter.cpp',
  'interruption.cpp',
  'jobs.cpp',
  'log.cpp',
  'model.cpp',
  'node_evaluator.cpp',
  'object.cpp',
  'object_model.cpp',
  'onednn.cpp',
  'ordering.cpp',
  'plain_loops.cpp',
  'plan.cpp',
  'predictions.cpp',
  'promotion.cpp',
  'recorder.cpp',
  'recording_text.cpp',
  'report.cpp',
  'routines.cpp',
  'threads.cpp',
  'transfer.cpp',
  'value.cpp',
  'variant.cpp',
  'variant_table.cpp',
  'vector_product.cpp',
  kwargs: with_pch,
  dependencies: runtime_dependencies,
)

runtime = declare_dependency(link_with: [runtime_core, runtime_blocks], dependencies: runtime_dependencies)

subdir('profile')
subdir('shell')
subdir('api')
subdir('python')
