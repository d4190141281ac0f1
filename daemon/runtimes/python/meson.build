reader_sources += files('python.c')
