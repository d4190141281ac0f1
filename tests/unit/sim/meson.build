# Calls of these go to the __wrap_ functions. disk.c defines all of output.h, so the linker leaves the real ones out.
sim_stand_ins = {
  'absent.c': '''binaries_check_modules binaries_configure binaries_free binaries_have_caught_up binaries_jit
    binaries_new binaries_note_exit binaries_note_mapping binaries_select binaries_stop binaries_touch
    helper_find log_full monitor_catch_up monitor_watch
    pool_start pool_stop pthread_setaffinity_np runtimes_set_enabled scanner_check_namespace
    scanner_free scanner_request_modules scanner_request_process_cgroup scanner_stop store_set_reserve
    store_set_retention''',
  'descriptors.c': '__ppoll_chk close eventfd eventfd_read eventfd_write ppoll',
  'disk.c': 'pwrite64',
  'dump.c': '',
  'fibers.c': '''clock_gettime condition_wait_until nanosleep pthread_cond_broadcast pthread_cond_signal pthread_join
    thread_join_until thread_start''',
  'helpers.c': '''binaries_request_id scanner_request_all scanner_request_cgroups scanner_request_kernel
    scanner_request_process scanner_new''',
  'hits.c': '',
  'host.c': 'cpuset_read binaries_kernel_id binaries_vdso_id sd_id128_get_boot sd_id128_get_machine uname',
  'judge-dump.c': '',
  'judge-file.c': '',
  'judge-recording.c': '',
  'judge-sample.c': '',
  'kernel.c': 'drain_add ioctl read ring_buffer_map syscall',
  'main.c': '',
  'manager.c': 'store_start',
  'run.c': '',
  'stacks.c': 'binaries_unwind_tables unwind_tables_collect unwind_tables_find unwind_tables_order',
  'wishes.c': '',
  'world.c': 'task_table_lose',
}

sim_link_args = []
foreach file, names : sim_stand_ins
  foreach name : names.split()
    sim_link_args += '-Wl,--wrap=' + name
  endforeach
endforeach

test(
  'sim',
  executable(
    'test-sim',
    sim_stand_ins.keys() + ['../made-file.c', '../perf-model.c'],
    include_directories: ['..', '../../../common'],
    link_with: unit_support,
    link_args: sim_link_args,
    dependencies: [daemon, cmocka],
  ),
  protocol: 'tap',
  suite: 'unit',
  timeout: 300,
)
