timeline_sources = files('build.c', 'from-samples.c', 'from-summary.c', 'sums.c')
