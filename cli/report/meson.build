cli_sources += files(
  'json.c',
  'ranking.c',
  'text.c',
)
