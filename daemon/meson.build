daemon_sources = files('thread.c')
subdir('output')
subdir('elf')
subdir('resolve')
subdir('events')

daemon_includes = include_directories('.')
daemon_needs = [common, libcap, threads]
daemon = declare_dependency(
  link_with: static_library('daemon', daemon_sources, include_directories: daemon_includes, dependencies: daemon_needs),
  include_directories: daemon_includes,
  dependencies: daemon_needs,
)
