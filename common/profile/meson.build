profile_sources = files(
  'build.c',
  'chains.c',
  'code.c',
  'entries.c',
  'events.c',
  'filter.c',
  'filtered-cut.c',
  'folded.c',
  'pprof.c',
  'profile.c',
  'protobuf.c',
  'runtime-frames.c',
  'stack-copies.c',
  'stacks.c',
  'tally.c',
  'tally-queue.c',
  'tasks.c',
)
profile_needs = [symbolizer, unwind_compiler, libxxhash, threads, zlib, cc.find_library('m')]
profile = declare_dependency(
  link_with: static_library('profile', profile_sources, timeline_sources, spikes_sources, dependencies: profile_needs),
  dependencies: profile_needs,
)
