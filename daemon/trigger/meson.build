daemon_sources += files('gauge.c', 'policy.c')
