configure_file(input: 'prelude.h.in', output: 'prelude.h', configuration: {'PRELUDE': import('fs').read('prelude.cuh')})

jit_cuda = static_library(
  'tiercel_jit_cuda',
  'emitter.cpp',
  'held_rows.cpp',
  'library.cpp',
  'nvrtc.cpp',
  'pipeline.cpp',
  'schedule.cpp',
  'sort.cpp',
  'source_writer.cpp',
  'sweep.cpp',
  'widening.cpp',
  kwargs: nested_pch,
  dependencies: [ir, dependency('dl')],
  override_options: ['optimization=1'],
)
