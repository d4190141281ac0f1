cli_sources += files(
  'config.c',
  'status.c',
)
