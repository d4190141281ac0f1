executable(
  'many-rings',
  'many-rings.c',
  include_directories: '../unit',
  link_with: unit_support,
  dependencies: [daemon, cmocka],
)

executable('gaps', 'gaps.c', override_options: ['b_sanitize=none', 'optimization=0'])
