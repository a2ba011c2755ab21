interpret = '_ZN7tiercel9interpretERKNS_5TraceERKNS_6LaunchE'

# What the fuzzers themselves do is not worth exploring.
uncovered = sanitize == 'address' ? ['-fno-sanitize=fuzzer-no-link,undefined'] : ['-O0']
harness = {
  'cpp_args': uncovered + ['-fvisibility=default', '-DTIERCEL_INTERPRET="@0@"'.format(interpret)],
  'implicit_include_directories': false,
  'dependencies': [shell, json],
}

exercise = declare_dependency(
  link_whole: static_library('fuzz_exercise', 'exercise.cpp', kwargs: harness),
  link_args: '-Wl,--wrap=' + interpret,
)
target = harness + {'dependencies': [shell, json, exercise]}

random_ops = executable('random-ops', 'ops.cpp', 'random_inputs.cpp', kwargs: target)

foreach name : sanitize == 'address' ? ['ops', 'pt2', 'tensors', 'tir', 'zip'] : []
  executable(name, name + '.cpp', kwargs: target, link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
