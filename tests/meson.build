tests = executable(
  'tiercel_tests',
  'ir/exported/file_limits_test.cpp',
  'ir/ops/absurd_arguments_test.cpp',
  'ir/scalar/sym_test.cpp',
  'ir/support/limits_test.cpp',
  'ir/text/text_test.cpp',
  'ir/trace/verify_test.cpp',
  'jit/code/disk_cache_test.cpp',
  'jit/cpu/dot_products_test.cpp',
  'jit/cpu/kernels_test.cpp',
  'jit/cpu/verify_test.cpp',
  'jit/loops/fusion_test.cpp',
  'jit/passes/passes_test.cpp',
  'runtime/cpu/promotion_test.cpp',
  'runtime/faults_test.cpp',
  'runtime/function_test.cpp',
  'runtime/interpreter/interpreter_test.cpp',
  'runtime/recorder/guards_test.cpp',
  'runtime/recorder/objects_test.cpp',
  'runtime/threads_test.cpp',
  'support.cpp',
  link_args: '-Wl,--wrap=_Znwm',
  cpp_pch: 'pch/tests.h',
  implicit_include_directories: false,
  cpp_args: '-O0',
  dependencies: [shell, json, dependency('gmock'), dependency('gtest', main: true)],
)

subdir('cuda')
subdir('fuzz')

test_environment = {'TIERCEL_CACHE_DIR': meson.current_build_dir() / 'cache', 'TIERCEL_VERIFY': '1'}
if sanitize == 'address'
  test_environment += {'ASAN_OPTIONS': 'allocator_may_return_null=1', 'UBSAN_OPTIONS': 'print_stacktrace=1'}
elif sanitize == 'thread'
  # OpenMP's runtime is not instrumented, so Archer tells TSan of its barriers. Debian's libomp may be of another
  # LLVM than clang, and then does not find Archer by itself.
  archer = run_command(meson.get_compiler('cpp').cmd_array(), '-print-file-name=libarcher.so', check: true).stdout().strip()
  assert(import('fs').is_file(archer), 'TSan needs libarcher.so, which is in libomp-22-dev')
  test_environment += {
    'OMP_TOOL_LIBRARIES': archer,
    'TSAN_OPTIONS': 'halt_on_error=1:allocator_may_return_null=1:ignore_noninstrumented_modules=1',
  }
endif

test('c++', tests, timeout: sanitize == 'none' ? 600 : 3600, env: test_environment)
test('random ops', random_ops, args: ['0', '20000'], timeout: 600, env: test_environment)
