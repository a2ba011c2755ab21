nanobind_root = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind_headers = declare_dependency(
  # Without NDEBUG, nanobind checks for the GIL at each change to a count of references.
  compile_args: ['-DNDEBUG', '-isystem', nanobind_root / 'include', '-isystem', nanobind_root / 'ext/robin_map/include'],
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
  'host/errors.cpp',
  'host/python_object.cpp',
  'host/shutdown.cpp',
  'host/torch_generator.cpp',
  'host/torch_host.cpp',
  'marks/marks.cpp',
  'marks/site.cpp',
  'model_bindings.cpp',
  'module.cpp',
  'recording/attributes.cpp',
  'recording/calls.cpp',
  'recording/containers.cpp',
  'recording/folds.cpp',
  'recording/graph_writer.cpp',
  'recording/growth.cpp',
  'recording/instructions.cpp',
  'recording/library.cpp',
  'recording/matching.cpp',
  'recording/numbers.cpp',
  'recording/operators.cpp',
  'recording/padded.cpp',
  'recording/provenance.cpp',
  'recording/rebuilding.cpp',
  'recording/recorder.cpp',
  'recording/state.cpp',
  'recording/stores.cpp',
  'recording/tensor_ops.cpp',
  'recording/tensors.cpp',
  'recording/uses.cpp',
  'recording/wrapped.cpp',
  'replay/footprint.cpp',
  'replay/growth.cpp',
  'replay/reads.cpp',
  'replay/replay_host.cpp',
  'replay/script.cpp',
  'tool_bindings.cpp',
  'watcher/cpython.cpp',
  'watcher/watcher.cpp',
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
