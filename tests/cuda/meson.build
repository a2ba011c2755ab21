# The headers come with PyTorch's CUDA packages.
nvidia = run_command(python, '-c', 'import nvidia.cu13 as c; print(c.__path__[0])', check: true).stdout().strip() / '..'

# A test links the four real libraries' names to it, in the folder that TIERCEL_CUDA_LIBRARIES names.
stand_in = shared_library(
  'stand_in',
  'blocks.cpp',
  'stand_in_cublas.cpp',
  'stand_in_cudnn.cpp',
  'stand_in_driver.cpp',
  'stand_in_nvrtc.cpp',
  implicit_include_directories: false,
  cpp_args: [
    '-isystem' + nvidia / 'cu13/include',
    '-isystem' + nvidia / 'cudnn/include',
    '-DSTAND_IN_SOURCES="@0@"'.format(meson.current_source_dir()),
  ],
  link_args: '-Wl,-Bsymbolic',
  dependencies: [ir, dependency('dl')],
)

twin_shells = executable(
  'twin-shells',
  'twin_shells.cpp',
  link_args: '-fsanitize=address',
  implicit_include_directories: false,
  dependencies: shell,
)

alias_target('cuda-tests', twin_shells, stand_in)

test(
  'stand-in',
  executable(
    'stand_in_tests',
    'stand_in_test.cpp',
    '../support.cpp',
    cpp_args: [
      '-isystem' + nvidia / 'cu13/include',
      '-DSTAND_IN_LIBRARY="@0@"'.format(stand_in.full_path()),
      '-DSTAND_IN_FOLDER="@0@"'.format(meson.current_build_dir() / 'kernels'),
    ],
    implicit_include_directories: false,
    override_options: ['optimization=0'],
    link_with: stand_in,
    dependencies: [runtime, dependency('gmock'), dependency('gtest', main: true)],
  ),
  env: {'TIERCEL_CACHE_DIR': meson.current_build_dir() / 'kernels'},
)
