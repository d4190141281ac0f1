flame_page = custom_target(
  input: [
    'page.html',
    'page.css',
    'drawing.js',
    'figures.js',
    'names.js',
    'tree.js',
    'branches.js',
    'graph.js',
    'ranking.js',
    'list.js',
    'table.js',
    'time.js',
    'bars.js',
    'timeline.js',
    'search.js',
    'view.js',
    'heading.js',
    'page.js',
  ],
  output: 'page.c',
  command: [find_program('python3'), files('embed.py'), '@OUTPUT@', '@INPUT@'],
)
cli_sources += flame_page
cli_sources += files(
  'finish.c',
  'prune.c',
  'read-profile.c',
  'slices.c',
  'thread-pools.c',
  'tree.c',
  'write.c',
)
