if get_option('fuzz')
  subdir('fuzz')
endif

cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

subdir('unit')
subdir('bench')
subdir('workloads')

# A perfrecd-frames that makes seeds for the fuzzers.
executable(
  'transcriber',
  'fuzz/transcriber.c',
  '../daemon/runtimes/reader/main.c',
  elf_sandbox_sources,
  dependencies: [readers, libcap, libseccomp],
  link_args: '-Wl,--wrap=target_attach,--wrap=target_read_sample',
)
