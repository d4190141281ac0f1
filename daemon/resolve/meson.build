daemon_sources += files(
  'helper-pool.c',
  'helper.c',
  'id-cache.c',
  'identify.c',
  'maps-text.c',
  'requests.c',
  'resolver.c',
  'scan-cgroups.c',
  'scan-kernel.c',
  'scan-process.c',
  'scanner.c',
)
