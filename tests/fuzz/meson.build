# Each is a libFuzzer program: fuzz-NAME -max_total_time=60 CORPUS_FOLDER
fuzzers = {
  'config': daemon,
  'control': daemon,
  'events': daemon,
  'reader': common,
  'unwind': common,
}

foreach name, needs : fuzzers
  executable('fuzz-' + name, 'fuzz-@0@.c'.format(name), dependencies: needs, link_args: '-fsanitize=fuzzer')
endforeach
