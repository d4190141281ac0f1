cli_sources += files(
  'files.c',
  'json.c',
  'keys.c',
  'lines.c',
  'rows.c',
  'save.c',
  'screen.c',
  'strip.c',
  'table.c',
  'terminal.c',
  'window.c',
)
