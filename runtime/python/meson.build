nanobind_root = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind_headers = declare_dependency(
  compile_args: ['-isystem', nanobind_root / 'include', '-isystem', nanobind_root / 'ext/robin_map/include'],
  dependencies: python.dependency(include_type: 'system'),
)
nanobind = static_library(
  'nanobind',
  nanobind_root / 'src/nb_combined.cpp',
  cpp_args: ['-fno-strict-aliasing', '-w'],
  dependencies: nanobind_headers,
)

core = python.extension_module(
  '_core',
  'graph_bindings.cpp',
  'model_bindings.cpp',
  'module.cpp',
  'python_object.cpp',
  'shutdown.cpp',
  'tool_bindings.cpp',
  'torch_host.cpp',
  implicit_include_directories: false,
  link_with: nanobind,
  dependencies: [shell, nanobind_headers],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  link_depends: 'exports.map',
  subdir: 'tiercel',
  install: true,
  install_rpath: torch_rpath,
)

alias_target('product', core, command)

install_subdir('tiercel', install_dir: python.get_install_dir(), exclude_directories: '__pycache__', install_tag: 'python-runtime')
