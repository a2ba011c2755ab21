configure_file(input: 'page.h.in', output: 'page.h', configuration: {'PAGE': import('fs').read('page.html')})

# The one place where a product and a sum must fuse: it measures how fast they do.
profile_roofline = static_library(
  'tiercel_profile_roofline',
  'roofline.cpp',
  cpp_args: '-ffp-contract=fast',
  implicit_include_directories: false,
  dependencies: runtime,
)

profile_core = static_library(
  'tiercel_profile',
  'causes.cpp',
  'exports.cpp',
  'profile.cpp',
  'report.cpp',
  'summary.cpp',
  'tables.cpp',
  'wall_time.cpp',
  'wording.cpp',
  kwargs: nested_pch,
  dependencies: [runtime, json],
  override_options: ['optimization=1'],
)

profiler = declare_dependency(link_with: [profile_core, profile_roofline], dependencies: runtime)
