# Calls of these go to the __wrap_ functions. disk.c defines all of output.h, so the linker leaves the real ones out.
sim_stand_ins = {
  'absent.c': '''archivist_configure archivist_has_caught_up archivist_need archivist_ref archivist_start
    archivist_stop archivist_unref helper_find jit_follower_enable jit_follower_start jit_follower_stop
    keeper_set_reserve keeper_set_retention kernel_copier_check_modules kernel_copier_enable kernel_copier_start
    kernel_copier_stop log_full pthread_setaffinity_np resolver_offer_to resolver_start resolver_stop scanner_request_modules
    scanner_request_process_cgroup scanner_stop''',
  'descriptors.c': '__ppoll_chk close eventfd eventfd_read eventfd_write ppoll',
  'disk.c': 'pwrite64',
  'dump.c': '',
  'fibers.c': '''clock_gettime condition_wait_until nanosleep pthread_cond_broadcast pthread_cond_signal pthread_join
    thread_join_until thread_start''',
  'helpers.c': '''resolver_submit scanner_request_all scanner_request_cgroups scanner_request_kernel
    scanner_request_process scanner_start''',
  'hits.c': '',
  'host.c': 'cpuset_read resolver_kernel_id resolver_vdso_id sd_id128_get_boot sd_id128_get_machine uname',
  'judge-dump.c': '',
  'judge-file.c': '',
  'judge-recording.c': '',
  'judge-sample.c': '',
  'kernel.c': 'drain_add ioctl read ring_map syscall',
  'main.c': '',
  'manager.c': 'keeper_start',
  'run.c': '',
  'stacks.c': 'table_fetch',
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
