# Tests judge call chains by name, so no function may be merged, cloned or left out of the stack.
workload_args = ['-O0']
workload_needs = [common.partial_dependency(includes: true), threads]

foreach name : ['crowd', 'emit', 'spin']
  executable(name, name + '.c', c_args: workload_args, dependencies: workload_needs)
endforeach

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
    c_args: workload_args + ['-DWORK=work_' + name],
    link_args: '-Wl,--build-id=' + build_id,
    dependencies: [workload_needs, dependency('dl')],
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
