daemon_sources += files('gauge.c', 'incident.c', 'lookout.c', 'policy.c', 'save.c', 'triggers.c')
