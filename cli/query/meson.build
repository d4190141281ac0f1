cli_sources += files(
  'advice.c',
  'builds.c',
  'comparison.c',
  'explain.c',
  'flags.c',
  'notes.c',
  'profiling.c',
  'query.c',
  'search.c',
  'when.c',
)
