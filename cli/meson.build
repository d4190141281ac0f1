cli_sources = files(
  'audit.c',
  'census.c',
  'cli.c',
  'client.c',
  'info.c',
  'main.c',
  'verify.c',
)
cli_includes = include_directories('.')
cli_needs = [common]
