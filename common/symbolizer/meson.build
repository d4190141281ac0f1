# Only perfrec reads DWARF or asks servers.
symbolizer_sources = files(
  'debug-sections.c',
  'debug-unit.c',
  'finder.c',
  'go-names.c',
  'kernel-symbols.c',
  'object.c',
  'remote-mounts.c',
  'servers.c',
  'source-index.c',
  'symbolizer.c',
  'unstored.c',
)

symbolizer_needs = [symbols, dependency('libdw'), dependency('libdebuginfod')]
symbolizer = declare_dependency(
  link_with: static_library('symbolizer', symbolizer_sources, dependencies: symbolizer_needs),
  include_directories: include_directories('.'),
  dependencies: symbolizer_needs,
)
