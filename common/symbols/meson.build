# Apart from the rest of common/, so that perfrecd does not link libelf.
symbols_sources = files('elf.c')

symbols_sources += files('pprof.c', 'profile-origin.c', 'protobuf.c')

symbols_needs = [common, libelf, zlib]
symbols = declare_dependency(
  link_with: static_library('symbols', symbols_sources, dependencies: symbols_needs),
  dependencies: symbols_needs,
)
