common_sources += files(
  'bucket.c',
  'coverage.c',
  'cut.c',
  'input.c',
  'inputs.c',
  'path-ids.c',
  'replay.c',
  'search.c',
  'selection.c',
  'source.c',
  'unite.c',
)
