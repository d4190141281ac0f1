common_sources += files('cpu-time.c', 'summarizer.c', 'summary-read.c', 'summary-write.c', 'vital-entry.c')
