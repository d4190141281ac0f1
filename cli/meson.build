cli_sources = files(
  'audit.c',
  'census.c',
  'cli.c',
  'client.c',
  'diagnosis.c',
  'doctor.c',
  'info.c',
  'list.c',
  'main.c',
  'trigger.c',
  'orders.c',
  'status.c',
  'verify.c',
)
cli_includes = include_directories('.')
cli_needs = [common]
