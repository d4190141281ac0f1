daemon_sources += files(
  'keeper.c',
  'kernel-copier.c',
  'ledger.c',
  'output.c',
  'series.c',
  'stock.c',
  'symbol-desk.c',
  'symbol-disk.c',
  'symbol-stock.c',
)
