# The headers come with PyTorch's CUDA packages.
cuda_headers = run_command(python, '-c', 'import nvidia.cu13 as c; print(c.__path__[0])', check: true).stdout().strip() / 'include'

# The stand-ins take the real libraries' names, and a test puts this folder on LD_LIBRARY_PATH.
stand_in = {
  'include_directories': root,
  'implicit_include_directories': false,
  'cpp_args': ['-isystem', cuda_headers, '-DSTAND_IN_SOURCES="@0@"'.format(meson.current_source_dir())],
}
stand_in_driver = shared_library('cuda', 'blocks.cpp', 'stand_in_driver.cpp', soversion: 1, dependencies: dependency('dl'), kwargs: stand_in)
stand_in_nvrtc = shared_library('nvrtc', 'stand_in_nvrtc.cpp', soversion: 13, kwargs: stand_in)

interpret = '_ZN7tiercel9interpretERKNS_5TraceERKNS_6LaunchE'
checked_command = executable(
  'checked-tiercel',
  'checked_command.cpp',
  cpp_args: '-DINTERPRET="@0@"'.format(interpret),
  link_args: ['-Wl,--wrap=' + interpret, '-fsanitize=address'],
  link_with: command_core,
  implicit_include_directories: false,
  dependencies: [shell, libedit],
)

alias_target('cuda-tests', checked_command, stand_in_driver, stand_in_nvrtc)
