common_sources += files(
  'decode.c',
  'event-name.c',
  'head-file.c',
  'head-pipe.c',
  'head.c',
  'order.c',
  'reader.c',
  'stream.c',
  'swap.c',
  'window.c',
)
