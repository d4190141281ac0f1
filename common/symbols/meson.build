# Apart from the rest of common/, so that perfrecd does not link libelf.
symbols_sources = files(
  'debug-links.c',
  'demangler.c',
  'elf-bounds.c',
  'elf-copy.c',
  'elf-debugdata.c',
  'elf-go.c',
  'elf-names.c',
  'elf-outline.c',
  'elf-ranges.c',
  'elf-stubs.c',
  'elf-symbols.c',
  'elf-table.c',
  'elf.c',
  'frame-entries.c',
  'function-names.c',
  'jit-names.c',
  'jit-table.c',
  'symbol-table.c',
)

symbols_needs = [common, dwarf, go, libelf, libxxhash, zlib, dependency('liblzma'), cc.find_library('iberty')]
symbols = declare_dependency(
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
  include_directories: include_directories('.'),
  dependencies: symbols_needs,
)

# It needs no library, and perfrecd-frames needs nothing else of this folder.
exports = declare_dependency(link_with: static_library('exports', 'exports.c', dependencies: common), dependencies: common)
