daemon_sources += files('output.c', 'series.c')
