# Apart from the rest of common/, so that perfrecd does not link libelf.
go_sources = files(
  'go-dwarf.c',
  'go-table.c',
)

go_needs = [common, dwarf, libelf]
go = declare_dependency(link_with: static_library('go', go_sources, dependencies: go_needs), dependencies: go_needs)
