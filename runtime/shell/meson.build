shell_core = static_library(
  'tiercel_shell',
  'builtins.cpp',
  'colon_commands.cpp',
  'completion.cpp',
  'printing.cpp',
  'random_tensors.cpp',
  'session.cpp',
  'shell.cpp',
  'tensor_files.cpp',
  kwargs: nested_pch,
  dependencies: [profiler, json],
  override_options: ['optimization=1'],
)

shell = declare_dependency(link_with: shell_core, dependencies: profiler)

libedit = dependency('libedit', include_type: 'system')

command_core = static_library(
  'tiercel_command',
  'command_inputs.cpp',
  'command_line.cpp',
  'tasks.cpp',
  'terminal.cpp',
  cpp_args: '-DTIERCEL_VERSION="@0@"'.format(meson.project_version()),
  kwargs: nested_pch,
  dependencies: [shell, dependency('CLI11'), libedit],
  override_options: ['optimization=1'],
)

command_main = files('main.cpp')
