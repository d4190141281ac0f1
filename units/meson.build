unit_folder = get_option('systemdsystemunitdir')
capabilities = 'CAP_PERFMON CAP_SYS_PTRACE CAP_DAC_READ_SEARCH CAP_CHECKPOINT_RESTORE CAP_SYSLOG CAP_IPC_LOCK'

configure_file(
  input: 'perfrecd.service.in',
  output: 'perfrecd.service',
  configuration: {
    'sbindir': get_option('prefix') / get_option('sbindir'),
    'capabilities': capabilities + (have_bpf ? ' CAP_BPF' : ''),
  },
  install_dir: unit_folder,
)
configure_file(
  input: 'perfrec-trigger@.service.in',
  output: 'perfrec-trigger@.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: unit_folder,
)
configure_file(
  input: 'perfrec-ship.service.in',
  output: 'perfrec-ship.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: unit_folder,
)
install_data('perfrecd.socket', install_dir: unit_folder)
configure_file(
  input: 'perfrec-metrics.service.in',
  output: 'perfrec-metrics.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: unit_folder,
)
install_data('perfrec-metrics.timer', install_dir: unit_folder)
install_data('perfrecd.sysusers', rename: 'perfrecd.conf', install_dir: 'lib/sysusers.d')
