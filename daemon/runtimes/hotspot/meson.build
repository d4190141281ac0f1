reader_sources += files('hotspot.c')
