# Apart from the rest of common/, so that perfrecd does not link zlib.
dwarf_needs = [common, zlib]
dwarf = declare_dependency(
  link_with: static_library('dwarf', files('dwarf-writer.c'), dependencies: dwarf_needs),
  dependencies: dwarf_needs,
)
