common_sources = files(
  'base/array.c',
  'base/buffer.c',
  'base/clock.c',
  'base/config-key.c',
  'base/cpuset.c',
  'base/error.c',
  'base/fd-message.c',
  'base/file.c',
  'base/flags.c',
  'base/ini-file.c',
  'base/ini-text.c',
  'base/interner.c',
  'base/log.c',
  'base/mounts.c',
  'base/parallel.c',
  'base/progress.c',
  'base/quantity.c',
  'base/strings.c',
  'base/shorten.c',
  'base/text.c',
  'base/u64map.c',
  'base/value.c',
  'perfdata/accounts.c',
  'perfdata/attrs.c',
  'perfdata/build-id.c',
  'perfdata/compressor.c',
  'perfdata/description.c',
  'perfdata/generic-events.c',
  'perfdata/layout.c',
  'perfdata/own-record.c',
  'perfdata/record.c',
  'perfdata/repair.c',
  'perfdata/writer.c',
  'sink/synthesizer.c',
  'sink/counters.c',
  'sink/emitter.c',
  'sink/implied.c',
  'sink/pieces.c',
  'sink/side-band.c',
  'sink/sink.c',
  'store/debug-paths.c',
  'store/kernel-symbols.c',
  'store/recover.c',
  'store/retention.c',
  'store/file-list.c',
  'store/store.c',
  'store/symbol-store.c',
  'tasks/binary.c',
  'tasks/cgroups.c',
  'tasks/doubt.c',
  'tasks/kernel.c',
  'tasks/maps.c',
  'tasks/process-cgroup.c',
  'tasks/process-snapshot.c',
  'tasks/processes.c',
  'tasks/snapshot.c',
  'tasks/space.c',
  'tasks/table.c',
  'tasks/view.c',
  'tasks/workload.c',
  'unwind/expression.c',
  'unwind/table.c',
  'unwind/unwind.c',
)
subdir('perfdata/features')
subdir('perfdata/reader')
subdir('replay')
subdir('summary')
subdir('varlink')

common_includes = include_directories('../include')
common_needs = [json_c, libsystemd, libzstd, threads, libxxhash.partial_dependency(compile_args: true, includes: true)]
common = declare_dependency(
  link_with: static_library('common', common_sources, include_directories: common_includes, dependencies: common_needs),
  include_directories: common_includes,
  dependencies: common_needs,
)

subdir('dwarf')
subdir('go')
subdir('symbols')
subdir('symbolizer')
subdir('unwind')
subdir('timeline')
subdir('spikes')
subdir('profile')
