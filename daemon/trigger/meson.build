daemon_sources += files('gauge.c', 'lookout.c', 'policy.c')
