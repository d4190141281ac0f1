reader_sources = files('reader/chain.c', 'reader/raw-frames.c', 'reader/target.c')
subdir('hotspot')
subdir('python')
subdir('v8')
readers = declare_dependency(
  link_with: static_library('readers', reader_sources, include_directories: daemon_includes, dependencies: exports),
  include_directories: daemon_includes,
  dependencies: exports,
)
frames_helper_sources = files('reader/main.c', 'reader/memory.c') + elf_sandbox_sources

bpf = get_option('bpf').require(
  host_machine.cpu_family() in ['x86_64', 'aarch64'],
  error_message: 'BPF needs x86-64 or aarch64',
)
libbpf = dependency('libbpf', version: '>= 1.0', required: bpf)
bpf_clang = find_program('clang', native: true, required: bpf)
bpftool = find_program('bpftool', '/usr/sbin/bpftool', native: true, required: bpf)
have_bpf = libbpf.found() and bpf_clang.found() and bpftool.found()

if not have_bpf
  daemon_sources += files('bpf-absent.c')
  subdir_done()
endif

# With this target, clang does not know where a multiarch system has asm/types.h.
multiarch = run_command(bpf_clang, '-dumpmachine', check: true).stdout().split('-')[0] + '-linux-gnu'
bpf_object = custom_target(
  input: 'sample.bpf.c',
  output: 'sample.bpf.o',
  depfile: 'sample.bpf.d',
  command: [
    bpf_clang, '-target', 'bpf', '-mcpu=v3', '-std=gnu11', '-O2', '-g', '-fno-stack-protector', '-Wall',
    get_option('werror') ? ['-Werror'] : [],
    '-DTARGET_' + host_machine.cpu_family(),
    '-fdebug-prefix-map=@SOURCE_ROOT@=.', '-fdebug-compilation-dir=.',
    '-I@CURRENT_SOURCE_DIR@/..', '-I@SOURCE_ROOT@/include',
    '-idirafter', libbpf.get_variable(pkgconfig: 'includedir'),
    '-idirafter', '/usr/include' / multiarch,
    '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
# This drops the DWARF, and keeps the BTF.
bpf_linked = custom_target(
  input: bpf_object,
  output: 'perfrecd.o',
  command: [bpftool, 'gen', 'object', '@OUTPUT@', '@INPUT@'],
)
daemon_sources += files('bpf.c')
daemon_sources += custom_target(
  input: bpf_linked,
  output: 'sample.skel.h',
  command: [bpftool, 'gen', 'skeleton', '@INPUT@', 'name', 'sample_bpf'],
  capture: true,
)
# As a system header, the skeleton is spared our warnings.
daemon_needs += [libbpf, declare_dependency(compile_args: ['-isystem', meson.current_build_dir()])]
