library_folder = for_wheel ? package_dir : get_option('libdir')
private_folder = for_wheel ? '../tiercel.libs' : 'tiercel'
install_subdir(
  fetched / 'lib',
  strip_directory: true,
  exclude_files: ['libdnnl.so', 'libmimalloc.so'],
  install_dir: for_wheel ? python.get_install_dir() / 'tiercel.libs' : library_folder / private_folder,
)

# -z nodelete, because the compiler thread may outlive a dlclose. The static libgcc has the float16 conversions that older
# systems' shared one lacks.
shared = shared_library(
  'tiercel',
  'boundary.cpp',
  'models.cpp',
  'shells.cpp',
  weak_bindings,
  objects: command_core.extract_all_objects(recursive: false),
  cpp_args: '-DTIERCEL_VERSION="@0@"'.format(meson.project_version()),
  kwargs: nested_pch,
  dependencies: [shell, libedit, fetched_headers],
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'exports.map', '-Wl,-z,nodelete', '-lgcc'],
  link_depends: 'exports.map',
  soversion: 0,
  install: true,
  install_dir: library_folder,
  install_rpath: ':'.join(torch_rpath + ['$ORIGIN' / private_folder]),
)

header_folder = for_wheel ? package_dir : get_option('includedir')
install_data('tiercel.h', install_dir: header_folder)
install_subdir(fetched / 'packages/include/dlpack', install_dir: header_folder)

if for_wheel
  # The installer decides where packages go. The last two are for `pip install --target`, and for auditwheel, which
  # reads the wheel as it is packed. Going through `scripts` keeps that one from leading out of an installation.
  versioned = 'python' + python.language_version()
  library_folders = [
    'lib' / versioned / 'site-packages/tiercel',
    'lib' / versioned / 'dist-packages/tiercel',
    'lib64' / versioned / 'site-packages/tiercel',
    'tiercel',
    'scripts/../../tiercel',
  ]
else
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
