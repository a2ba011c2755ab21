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

bindings = static_library(
  'tiercel_python',
  'entry.cpp',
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
  dependencies: [shell, nanobind_headers, fetched_headers],
)

# The bindings are part of libtiercel, so that there is one engine. With their uses of Python weak, it loads without.
joined_bindings = custom_target(
  input: [bindings.extract_all_objects(recursive: false), nanobind.extract_all_objects(recursive: false)],
  output: 'joined_bindings.o',
  command: [find_program('ld'), '--relocatable', '-o', '@OUTPUT@', '@INPUT@'],
)
weak_bindings = custom_target(
  input: joined_bindings,
  output: 'weak_bindings.o',
  command: [find_program('objcopy'), '--wildcard', '--weaken-symbol=Py*', '--weaken-symbol=_Py*', '@INPUT@', '@OUTPUT@'],
)

install_subdir('tiercel', install_dir: python.get_install_dir(), exclude_directories: '__pycache__', install_tag: 'python-runtime')
