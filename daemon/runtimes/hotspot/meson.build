reader_sources += files('code.c', 'history.c', 'instructions.c', 'layout.c', 'methods.c', 'walk.c')
