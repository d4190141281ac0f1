cli_sources += files(
  'call-tree.c',
  'check.c',
  'heading.c',
  'json.c',
  'ranking.c',
  'text.c',
)
