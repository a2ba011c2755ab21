# -z nodelete, because the compiler thread may outlive a dlclose.
shared = shared_library(
  'tiercel',
  'boundary.cpp',
  'models.cpp',
  'shells.cpp',
  objects: command_core.extract_all_objects(recursive: false),
  cpp_args: '-DTIERCEL_VERSION="@0@"'.format(meson.project_version()),
  kwargs: nested_pch,
  dependencies: [shell, libedit],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete'],
  link_depends: 'exports.map',
  soversion: 0,
  install: true,
)

install_headers('tiercel.h')

import('pkgconfig').generate(
  name: 'tiercel',
  description: 'A tiered JIT for tensor graphs',
  libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-ltiercel'],
)

command = executable(
  'tiercel',
  command_main,
  include_directories: root,
  implicit_include_directories: false,
  link_with: shared,
  install: true,
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
