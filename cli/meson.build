cli_sources = files(
  'cli.c',
  'main.c',
)
cli_includes = include_directories('.')
cli_needs = [common]
