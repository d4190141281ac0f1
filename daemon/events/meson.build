daemon_sources += files(
  'call-graph.c',
  'event.c',
  'generic.c',
  'lookup.c',
  'negotiate.c',
  'open.c',
  'pmu.c',
  'refusal.c',
  'sampling.c',
  'syntax.c',
  'tracepoint.c',
)
