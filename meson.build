project(
  'perfrecd',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'],
)

cc = meson.get_compiler('c')
config_folder = get_option('prefix') / get_option('sysconfdir') / 'perfrecd'
elf_helper_folder = get_option('prefix') / get_option('libexecdir') / 'perfrecd'

add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DPERFREC_VERSION="@0@"'.format(meson.project_version()),
  '-DCONFIG_FOLDER="@0@"'.format(config_folder),
  '-DELF_HELPER_FOLDER="@0@"'.format(elf_helper_folder),
  # Records are bytes that are read through whichever struct fits them.
  '-fno-strict-aliasing',
  cc.get_supported_arguments(
    '-fno-omit-frame-pointer',
    '-fstack-protector-strong',
    '-Wconversion',
    '-Wdouble-promotion',
    '-Wformat=2',
    '-Wimplicit-fallthrough',
    '-Wlogical-op',
    '-Wmissing-prototypes',
    '-Wpointer-arith',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
  ),
  language: 'c',
)

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
  add_project_link_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

json_c = dependency('json-c')
libarchive = dependency('libarchive')
libcurl = dependency('libcurl')
libcap = dependency('libcap')
libelf = dependency('libelf')
libseccomp = dependency('libseccomp')
libsystemd = dependency('libsystemd')
libxxhash = dependency('libxxhash')
libzstd = dependency('libzstd')
ncursesw = dependency('ncursesw')
threads = dependency('threads')
zlib = dependency('zlib')

subdir('common')
subdir('daemon')
subdir('cli')

perfrecd = executable('perfrecd', 'daemon/manager/main.c', dependencies: daemon, install: true, install_dir: get_option('sbindir'))

perfrec = executable('perfrec', cli_sources, include_directories: cli_includes, dependencies: cli_needs, install: true)

perfrecd_elf = executable(
  'perfrecd-elf',
  elf_helper_sources,
  dependencies: elf_helper_needs,
  install: true,
  install_dir: elf_helper_folder,
)

perfrecd_frames = executable(
  'perfrecd-frames',
  frames_helper_sources,
  dependencies: [readers, libcap, libseccomp],
  install: true,
  install_dir: elf_helper_folder,
)

perfrecd_spikes = executable(
  'perfrecd-spikes',
  ['daemon/trigger/spikes/main.c', 'daemon/trigger/policy.c', elf_sandbox_sources],
  include_directories: daemon_includes,
  dependencies: [profile, common, libcap, libseccomp],
  install: true,
  install_dir: elf_helper_folder,
)

subdir('completion')
subdir('conf')
subdir('man')
subdir('units')
subdir('tests')
