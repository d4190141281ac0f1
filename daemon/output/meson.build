daemon_sources += files('keeper.c', 'output.c', 'series.c', 'stock.c')
