cli_sources += files(
  'clickhouse-client.c',
  'target-clickhouse.c',
  'config.c',
  'status.c',
)
