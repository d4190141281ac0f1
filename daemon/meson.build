daemon_sources = files(
  'config/check.c',
  'config/config.c',
  'config/daemon-keys.c',
  'config/draft.c',
  'config/options.c',
  'config/recording-keys.c',
  'config/trigger-config.c',
  'drain/batch.c',
  'drain/crew.c',
  'drain/drain.c',
  'drain/hub.c',
  'drain/ring.c',
  'drain/tap.c',
  'drain/trim.c',
  'file-identity.c',
  'jit/copy.c',
  'jit/follower.c',
  'jit/origin.c',
  'machine.c',
  'manager.c',
  'privileges.c',
  'progress.c',
  'recording/budget.c',
  'recording/capture-folder.c',
  'recording/capture-limits.c',
  'recording/capture.c',
  'recording/describe.c',
  'recording/governor.c',
  'recording/loss-log.c',
  'recording/pulse.c',
  'recording/recording.c',
  'recording/roster.c',
  'recording/setup.c',
  'service.c',
  'stream/annotate.c',
  'stream/family.c',
  'stream/intake.c',
  'stream/merge.c',
  'stream/pipeline.c',
  'stream/plan.c',
  'stream/recorder.c',
  'stream/sleeps.c',
  'stream/stream.c',
  'symbols/access.c',
  'symbols/archivist.c',
  'symbols/copier.c',
  'symbols/deposit.c',
  'thread.c',
  'unwind/fetch.c',
  'unwind/job.c',
  'unwind/tables.c',
  'unwind/unwinder.c',
  'unwind/workers.c',
)
subdir('control')
subdir('output')
subdir('elf')
subdir('resolve')
subdir('events')
subdir('trigger')

daemon_includes = include_directories('.')
daemon_needs = [common, libcap, threads]
daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, include_directories: daemon_includes, dependencies: daemon_needs),
  include_directories: daemon_includes,
  dependencies: daemon_needs,
)
