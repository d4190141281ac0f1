cli_sources += files(
  'advice.c',
  'comparison.c',
  'explain.c',
  'filtered.c',
  'flags.c',
  'grouping.c',
  'notes.c',
  'paragraph.c',
  'profiling.c',
  'query.c',
  'search.c',
  'when.c',
)
