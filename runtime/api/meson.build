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
  install_dir: for_wheel ? package_dir : get_option('libdir'),
  install_rpath: torch_rpath,
)

if for_wheel
  install_data('tiercel.h', install_dir: package_dir)
  # The installer decides where packages go. The last is for `pip install --target`.
  versioned = 'python' + python.language_version()
  library_folders = [
    'lib' / versioned / 'site-packages/tiercel',
    'lib' / versioned / 'dist-packages/tiercel',
    'lib64' / versioned / 'site-packages/tiercel',
    'tiercel',
  ]
else
  install_headers('tiercel.h')
  import('pkgconfig').generate(
    name: 'tiercel',
    description: 'A tiered JIT for tensor graphs',
    libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-ltiercel'],
  )
  library_folders = [get_option('libdir')]
endif

command_rpath = []
foreach folder : library_folders
  command_rpath += '$ORIGIN/..' / folder
endforeach

command = executable(
  'tiercel',
  command_main,
  include_directories: root,
  implicit_include_directories: false,
  link_with: shared,
  install: true,
  install_rpath: ':'.join(command_rpath),
)
