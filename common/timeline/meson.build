timeline_sources = files('build.c', 'from-samples.c', 'from-summary.c', 'sums.c', 'vital-sums.c', 'vitals.c')
