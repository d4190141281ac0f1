cli_sources = files(
  'audit.c',
  'capture-run.c',
  'capture.c',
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
  'unit-cgroup.c',
  'verify.c',
)
cli_includes = include_directories('.')
cli_needs = [common]
