daemon_sources += files(
  'catalog.c',
  'chore.c',
  'claim-table.c',
  'file-system.c',
  'keeper.c',
  'store-lock.c',
  'symbol-budget.c',
  'symbol-disk.c',
  'symbol-mailbox.c',
  'tenant.c',
)
