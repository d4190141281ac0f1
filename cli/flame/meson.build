flame_page = custom_target(
  input: ['page.html', 'page.css', 'drawing.js', 'tree.js', 'graph.js', 'timeline.js', 'page.js'],
  output: 'page.c',
  command: [find_program('python3'), files('embed.py'), '@OUTPUT@', '@INPUT@'],
)
cli_sources += flame_page
cli_sources += files(
  'finish.c',
  'read-profile.c',
  'tree.c',
  'write.c',
)
