# Finds the compiler and Python, names every system package that is missing in one error, and fetches the rest.

header_of_package = {
  'libasmjit-dev': 'asmjit/x86.h',
  'libboost-dev': 'boost/version.hpp',
  'libcli11-dev': 'CLI/CLI.hpp',
  'libedit-dev': 'histedit.h',
  'libfmt-dev': 'fmt/format.h',
  'libxxhash-dev': 'xxhash.h',
  'libzip-dev': 'zip.h',
  'libzstd-dev': 'zstd.h',
  'nlohmann-json3-dev': 'nlohmann/json.hpp',
  'zlib1g-dev': 'zlib.h',
}

fs = import('fs')
python = import('python').find_installation(pure: false)
missing = []

has_compiler = add_languages('cpp', native: false, required: false)
if has_compiler
  cxx = meson.get_compiler('cpp')
else
  missing += 'g++'
endif

foreach package, header : header_of_package
  if not (has_compiler ? cxx.has_header(header) : fs.exists('/usr/include' / header))
    missing += package
  endif
endforeach

# llvm-config also comes without the headers, in llvm-19.
llvm_config = find_program('llvm-config-19', required: false)
llvm_headers = llvm_config.found() ? run_command(llvm_config, '--includedir', check: true).stdout().strip() : ''
if not llvm_config.found() or not fs.exists(llvm_headers / 'llvm-c/Core.h')
  missing += 'llvm-19-dev'
endif

if not find_program('pkg-config', 'pkgconf', required: false).found()
  missing += 'pkg-config'
endif

if not fs.exists(python.get_variable('INCLUDEPY') / 'Python.h')
  missing += 'python@0@-dev'.format(python.language_version())
endif

if missing.length() > 0
  error('Tiercel needs system packages that are missing. On Debian: sudo apt-get install', ' '.join(missing))
endif

fetched = meson.current_build_dir()
fetching = run_command(python, files('fetch_libraries.py'), fetched, check: false)
if fetching.returncode() != 0
  error('Could not fetch oneDNN, mimalloc and DLPack from conda-forge:', fetching.stderr().strip().split('\n')[-1])
endif
fetched_headers = declare_dependency(include_directories: include_directories('packages/include', is_system: true))
fetched_libraries = [cxx.find_library('dnnl', dirs: fetched / 'lib'), cxx.find_library('mimalloc', dirs: fetched / 'lib')]
