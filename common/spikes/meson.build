spikes_sources = files('builds.c', 'describe.c', 'explain.c', 'find.c', 'fit.c', 'growth.c', 'noise.c', 'rows.c', 'series.c',
                       'symptoms.c', 'vital-rows.c')
