# Tests judge call chains by name, so no function may be merged, cloned or left out of the stack.
workload_args = ['-O0']
workload_needs = [common.partial_dependency(includes: true), threads]
clock_source = files('../../common/base/clock.c')

foreach name : ['clerks', 'crowd', 'emit', 'jit', 'launcher', 'packets', 'spin', 'stacks', 'stall-fs', 'stuck', 'waits']
  executable(name, name + '.c', clock_source, c_args: workload_args, dependencies: workload_needs)
endforeach

foreach name : ['big-numbers', 'fibers', 'leak', 'secretive']
  executable(
    name,
    name + '.c',
    c_args: ['-O2', '-fomit-frame-pointer', '-fno-optimize-sibling-calls'],
    override_options: ['b_sanitize=none'],
    dependencies: workload_needs,
  )
endforeach

executable(
  'leaves',
  'leaves.c',
  c_args: ['-O2', '-fno-asynchronous-unwind-tables', '-fno-unwind-tables', '-g0'],
  override_options: ['b_sanitize=none'],
  dependencies: workload_needs,
)

executable('impostor', 'impostor.c', c_args: workload_args, export_dynamic: true)
executable('made-up', 'made-up.c', dependencies: common)
executable('made-store', 'made-store.c', 'made-samples.c', dependencies: [symbols, cc.find_library('m')])

# The same code under different names, with a build-id of each length that linkers make.
actor_build_ids = {
  'alpha': 'sha1',
  'beta': 'uuid',
  'gamma': '0x8877665544332211',
  'delta': '0x0102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f20',
}
foreach name, build_id : actor_build_ids
  executable(
    'actor-' + name,
    'actor.c',
    clock_source,
    c_args: workload_args + ['-DWORK=work_' + name],
    link_args: '-Wl,--build-id=' + build_id,
    dependencies: workload_needs,
  )
endforeach

# Each way to lay out a program, for unwinding. With exceptions, a cleanup makes unwinders read the data segment.
layouts = {
  'pie': ['-pie', '-Wl,-z,separate-code'],
  'fixed': ['-no-pie', '-Wl,-z,separate-code'],
  'joined': ['-pie', '-Wl,-z,noseparate-code'],
  'static': ['-static', '-Wl,--eh-frame-hdr'],
}
foreach name, flags : layouts
  executable(
    'unwound-' + name,
    'unwound.c',
    c_args: workload_args + ['-fexceptions', '-fomit-frame-pointer'],
    link_args: flags + ['-Wl,--build-id'],
    override_options: ['b_sanitize=none'],
    pie: '-pie' in flags,
    dependencies: workload_needs,
  )
endforeach

foreach name : ['one', 'two']
  shared_module(
    'plugin-' + name,
    'plugin.c',
    c_args: workload_args + ['-DWORK=work_' + name],
    link_args: '-Wl,--build-id=uuid',
    name_prefix: '',
    dependencies: workload_needs,
  )
endforeach

foreach name : ['last-call', 'mishap', 'pmu', 'wide']
  shared_module(
    name,
    name + '.c',
    name == 'last-call' ? clock_source : [],
    name_prefix: '',
    override_options: ['b_sanitize=none'],
    dependencies: common.partial_dependency(includes: true),
  )
endforeach

executable('unwind-judge', 'unwind-judge.c', dependencies: [unwind_compiler, dependency('libdw')])

# Two releases of one program.
foreach version : ['1.2', '1.3']
  executable(
    'shop-' + version,
    'shop.c',
    link_args: '-Wl,--build-id=uuid',
    override_options: ['b_sanitize=none', 'optimization=0'],
  )
endforeach

foreach name, type : {'python-callers': 'shared_module', 'python-embedder': 'executable'}
  build_target(
    name,
    'python/callers.c',
    target_type: type,
    c_args: workload_args,
    name_prefix: '',
    override_options: ['b_sanitize=none'],
    dependencies: threads,
  )
endforeach

shared_module(
  'node-addon',
  'node/addon.c',
  c_args: workload_args + ['-fomit-frame-pointer'],
  name_prefix: '',
  override_options: ['b_sanitize=none'],
)
