tests = executable(
  'tiercel_tests',
  'ir/passes_test.cpp',
  'ir/sym_test.cpp',
  'ir/text_test.cpp',
  'jit/disk_cache_test.cpp',
  'jit/fusion_test.cpp',
  'jit/kernels_test.cpp',
  'runtime/faults_test.cpp',
  'runtime/function_test.cpp',
  'runtime/guards_test.cpp',
  'runtime/objects_test.cpp',
  'runtime/threads_test.cpp',
  'support.cpp',
  link_args: '-Wl,--wrap=_Znwm',
  cpp_pch: 'pch/tests.h',
  implicit_include_directories: false,
  override_options: ['optimization=0'],
  dependencies: [runtime, dependency('gmock'), dependency('gtest', main: true)],
)

subdir('cuda')

test('c++', tests, timeout: 600, env: {'TIERCEL_CACHE_DIR': meson.current_build_dir() / 'cache'})
