# Apart from the rest of common/, so that perfrecd does not link libelf.
symbols_sources = files(
  'demangler.c',
  'elf-copy.c',
  'elf-names.c',
  'elf-outline.c',
  'elf-stubs.c',
  'elf-symbols.c',
  'elf.c',
  'frame-entries.c',
  'symbol-table.c',
)

symbols_needs = [common, libelf, libxxhash, cc.find_library('iberty')]
symbols = declare_dependency(
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
  include_directories: include_directories('.'),
  dependencies: symbols_needs,
)
