daemon_sources += files('gauge.c', 'incident.c', 'policy.c', 'save.c', 'triggers.c', 'watcher.c')
