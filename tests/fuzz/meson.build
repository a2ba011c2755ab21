interpret = '_ZN7tiercel9interpretERKNS_5TraceERKNS_6LaunchE'

# What the fuzzers themselves do is not worth exploring.
uncovered = {
  'cpp_args': ['-fno-sanitize=fuzzer-no-link,undefined', '-fvisibility=default', '-DTIERCEL_INTERPRET="@0@"'.format(interpret)],
  'implicit_include_directories': false,
  'build_by_default': false,
  'dependencies': [shell, json],
}

exercise = static_library('fuzz_exercise', 'exercise.cpp', kwargs: uncovered)

foreach name : ['ops', 'pt2', 'tensors', 'tir', 'zip']
  executable(
    name,
    name + '.cpp',
    kwargs: uncovered,
    link_whole: exercise,
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=' + interpret],
  )
endforeach
