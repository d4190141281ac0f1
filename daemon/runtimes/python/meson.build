reader_sources += files('code.c', 'layout.c', 'lines.c', 'module.c', 'reader.c')
