executable(
  'many-rings',
  'many-rings.c',
  include_directories: '../unit',
  link_with: unit_support,
  dependencies: [daemon, cmocka],
)
