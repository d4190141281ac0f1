unit_support = static_library('unit-support', 'fixture.c', dependencies: [common, cmocka])

# The suite "threads" also runs under ThreadSanitizer.
unit_tests = {
  'base': {},
  'reader': {'sources': ['forge.c']},
  'output': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64'], 'suite': 'threads'},
  'store': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64']},
  'writer': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64']},
  'feature-parse': {'sources': ['section-fixture.c']},
  'features': {'sources': ['section-fixture.c']},
  'events': {'sources': ['fake-perf.c'], 'link_args': ['-Wl,--wrap=syscall']},
}

foreach name, settings : unit_tests
  test(
    name,
    executable(
      'test-' + name,
      ['test-@0@.c'.format(name)] + settings.get('sources', []),
      link_with: unit_support,
      link_args: settings.get('link_args', []),
      dependencies: [daemon, cmocka],
    ),
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    protocol: 'tap',
    suite: settings.get('suite', 'unit'),
    timeout: 300,
  )
endforeach
