project(
  'tiercel',
  version: '0.1.0',
  meson_version: '>=1.1',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=custom', 'optimization=2', 'debug=false', 'libdir=lib'],
)

subdir('tools/prerequisites')

add_project_arguments(
  # Eager's answer needs each operation rounded on its own.
  '-ffp-contract=off',
  '-fno-math-errno',
  '-Wno-missing-field-initializers',
  # GCC 12 says this of nearly every std::variant that is moved.
  '-Wno-maybe-uninitialized',
  '-fvisibility=hidden',
  '-fvisibility-inlines-hidden',
  language: 'cpp',
)

sanitize = get_option('sanitize')
if sanitize != 'none'
  sanitizer_flags = {
    # Generated code has no type signature before it for the `function` check to read.
    'address': ['-fsanitize=address,undefined,fuzzer-no-link', '-fno-sanitize=function', '-fno-sanitize-recover=all'],
    'thread': ['-fsanitize=thread'],
  }[sanitize]
  add_project_arguments(
    sanitizer_flags,
    # This overrides each target's own level. TSan only runs the tests, which take less time than optimising does.
    sanitize == 'address' ? '-O1' : '-O0',
    '-D_GLIBCXX_ASSERTIONS',
    '-gline-tables-only',
    '-fpch-instantiate-templates',
    # Lets ccache reuse a precompiled header.
    ['-Xclang', '-fno-pch-timestamp'],
    '-Wno-unknown-warning-option',
    language: 'cpp',
  )
  add_project_link_arguments(sanitizer_flags, language: 'cpp')
endif

for_wheel = get_option('wheel')
package_dir = python.get_install_dir() / 'tiercel'
# Where a wheel's libraries find PyTorch's libgomp, even before PyTorch is imported.
torch_rpath = for_wheel ? ['$ORIGIN/../torch/lib'] : []
if for_wheel
  add_project_link_arguments('-Wl,--strip-all', language: 'cpp')
endif

root = include_directories('.')
fmt = dependency('fmt')
json = dependency('nlohmann_json')

with_pch = {'cpp_pch': '../tools/pch/common.h', 'implicit_include_directories': false}

nested_pch = with_pch + {'cpp_pch': '../../tools/pch/common.h'}

subdir('ir')
subdir('jit')
subdir('runtime')
if get_option('tests')
  subdir('tests')
endif
