reader_sources += files('function.c', 'heap.c', 'optimized.c', 'positions.c', 'script.c', 'translation.c', 'v8.c', 'version.c')
