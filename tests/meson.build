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
