# Each is a libFuzzer program. ./dev endure fuzz builds and runs them.
cli = declare_dependency(
  link_with: static_library('cli', objects: perfrec.extract_all_objects(recursive: false)),
  include_directories: cli_includes,
  dependencies: cli_needs,
)

transcript = declare_dependency(sources: 'transcript.c', dependencies: readers)

fuzzers = {
  'bundle': cli,
  'config': daemon,
  'control': daemon,
  'dwarf': symbolizer,
  'events': daemon,
  'folded': cli,
  'functions': symbols,
  'go': symbolizer,
  'hotspot': transcript,
  'jit': symbolizer,
  'names': symbols,
  'python': transcript,
  'reader': profile,
  'unwind': common,
  'unwind-table': unwind_compiler,
  'v8': transcript,
  'vitals': profile,
  'when': cli,
}

programs = []
foreach name, needs : fuzzers
  # libFuzzer comes first, so that its main() is taken and perfrec's is not.
  programs += executable('fuzz-' + name, 'fuzz-@0@.c'.format(name), dependencies: needs, link_args: '-fsanitize=fuzzer')
endforeach
alias_target('fuzzers', programs)
