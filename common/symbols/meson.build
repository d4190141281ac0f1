# Apart from the rest of common/, so that perfrecd does not link libelf.
symbols_sources = files(
  'elf-copy.c',
  'elf-names.c',
  'elf-outline.c',
  'elf-stubs.c',
  'elf-symbols.c',
  'elf.c',
  'symbol-table.c',
)

symbols_needs = [common, libelf, libxxhash]
symbols = declare_dependency(
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
  dependencies: symbols_needs,
)

# Only perfrec reads DWARF or asks servers.
symbolizer_sources = files(
  'demangler.c',
  'finder.c',
  'jit-table.c',
  'kernel-symbols.c',
  'object.c',
  'remote-mounts.c',
  'source-index.c',
  'symbolizer.c',
)

symbolizer_needs = [symbols, dependency('libdw'), dependency('libdebuginfod'), cc.find_library('iberty')]
symbolizer = declare_dependency(
  link_with: static_library('symbolizer', symbolizer_sources, dependencies: symbolizer_needs),
  dependencies: symbolizer_needs,
)
