/* What can be told about a daemon without connecting to it, upon which systemd would start the service. */
#pragma once

#include <perfrec/store.h>

bool folder_is_same(const char *one, const char *other);
bool store_has_socket(const char *store);
/* In any of its recordings. */
bool store_holds_file(const char *store, enum store_state state);

bool service_is_stopped(void);
/* The service is stopped, and has left files to read. */
bool default_store_is_at_rest(void);
