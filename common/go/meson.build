# Apart from the rest of common/, so that perfrecd does not link libelf.
go_sources = files(
  'go-table.c',
)

go = declare_dependency(
  link_with: static_library('go', go_sources, include_directories: common_includes, dependencies: libelf),
  include_directories: common_includes,
  dependencies: libelf,
)
