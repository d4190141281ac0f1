timeline_sources = files()
