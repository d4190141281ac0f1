# disk.c defines the functions of output.h, so the linker leaves the writer thread out.
test(
  'sim',
  executable(
    'test-sim',
    ['disk.c', 'helpers.c', 'judge.c', 'main.c', 'run.c', 'world.c', '../made-file.c', '../perf-model.c'],
    include_directories: '..',
    link_with: unit_support,
    link_args: ['-Wl,--wrap=pwrite64'],
    dependencies: [daemon, cmocka],
  ),
  env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
  protocol: 'tap',
  suite: 'unit',
  timeout: 300,
)
