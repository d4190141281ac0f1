timeline_sources = files('build.c', 'sums.c')
