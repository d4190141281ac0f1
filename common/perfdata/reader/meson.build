common_sources += files(
  'decode.c',
  'head-file.c',
  'head-pipe.c',
  'head.c',
  'order.c',
  'reader.c',
  'splitter.c',
  'swap.c',
  'window.c',
)
