cli_sources += files(
  'causes.c',
  'json.c',
  'names.c',
  'notes.c',
  'rows.c',
  'sites.c',
  'text.c',
  'threads.c',
  'vitals.c',
)
