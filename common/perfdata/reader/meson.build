common_sources += files(
  'decode.c',
  'event-name.c',
  'head.c',
  'order.c',
  'reader.c',
  'stream.c',
  'swap.c',
  'window.c',
)
