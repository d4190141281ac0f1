spikes_sources = files()
