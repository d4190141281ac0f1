unit_support = static_library(
  'unit-support',
  ['fake-ring.c', 'fixture.c'],
  include_directories: daemon_includes,
  dependencies: [common, cmocka],
)

# The suite "threads" also runs under ThreadSanitizer.
unit_tests = {
  'base': {},
  'backoff': {},
  'when': {'sources': files('../../cli/query/when.c'), 'needs': [declare_dependency(include_directories: cli_includes)]},
  'causes': {
    'sources': files('../../cli/waits/causes.c', '../../cli/waits/names.c'),
    'needs': [declare_dependency(include_directories: cli_includes)],
  },
  'spikes': {'sources': ['made-timeline.c'], 'needs': [profile]},
  'spike-trials': {'sources': ['made-timeline.c'], 'needs': [profile]},
  'ring': {},
  'raw-frames': {},
  'chain': {
    'sources': files('../../daemon/runtimes/reader/memory.c'),
    'needs': [readers],
    'link_args': ['-rdynamic', '-Wl,--hash-style=sysv'],
  },
  'python': {'needs': [readers]},
  'sleeper': {},
  'sleeps': {},
  'starvation': {},
  'merge': {},
  'multiplexing': {},
  'governor': {},
  'trigger-policy': {},
  'wait-queue': {},
  'pipeline': {'link_args': ['-Wl,--wrap=task_table_apply']},
  'stream': {'suite': 'threads'},
  'diagnosis': {'sources': files('../../cli/doctor/diagnosis.c')},
  'elf': {'sources': ['elf-image.c', elf_sandbox_sources], 'needs': elf_helper_needs},
  'privileges': {},
  'pool': {'suite': 'threads'},
  'symbol-store': {'suite': 'threads'},
  'retention': {},
  'binaries': {'sources': ['elf-image.c'], 'needs': [symbols], 'suite': 'threads'},
  'scanner': {'suite': 'threads'},
  'maps': {},
  'unwind': {'needs': [unwind_compiler]},
  'vitals': {},
  'workload': {},
  'task-model': {'sources': files('tasks-rig.c'), 'link_args': ['-Wl,--wrap=calloc']},
  'task-views': {'sources': files('tasks-rig.c')},
  'tasks': {'sources': files('tasks-rig.c')},
  'sink': {'sources': ['perf-model.c', 'sink-rig.c']},
  'sink-random': {'sources': ['perf-model.c', 'sink-rig.c']},
  'timeline': {'sources': ['timeline-rig.c'], 'needs': [profile], 'suite': 'threads'},
  'unlisted': {'sources': ['timeline-rig.c'], 'needs': [profile]},
  'reader': {'sources': ['forge.c']},
  'output': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64'], 'suite': 'threads'},
  'store': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64']},
  'writer': {'sources': ['made-file.c'], 'link_args': ['-Wl,--wrap=pwrite64']},
  'feature-parse': {'sources': ['section-fixture.c']},
  'features': {'sources': ['section-fixture.c']},
  'events': {'sources': ['events-rig.c', 'fake-perf.c'], 'link_args': ['-Wl,--wrap=syscall']},
  'event-opening': {'sources': ['events-rig.c', 'fake-perf.c'], 'link_args': ['-Wl,--wrap=syscall']},
}

foreach name, settings : unit_tests
  test(
    name,
    executable(
      'test-' + name,
      ['test-@0@.c'.format(name)] + settings.get('sources', []),
      link_with: unit_support,
      link_args: settings.get('link_args', []),
      dependencies: [daemon, cmocka] + settings.get('needs', []),
    ),
    depends: perfrecd_elf,
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'PERFRECD_ELF': perfrecd_elf.full_path()},
    protocol: 'tap',
    suite: settings.get('suite', 'unit'),
    timeout: 300,
  )
endforeach

subdir('sim')
