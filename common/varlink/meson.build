common_sources += files(
  'json.c',
  'message.c',
  'socket.c',
)
