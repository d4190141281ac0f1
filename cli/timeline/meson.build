cli_sources += files('chart.c', 'command.c', 'drawing.c', 'json.c', 'text.c')
