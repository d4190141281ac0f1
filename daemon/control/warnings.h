/* The warnings of the status. They are worked out for each request, so each lasts only as long as its cause. */
#pragma once

#include <perfrec/json.h>

struct manager;

/* Appends them to a JSON array. */
void warnings_describe(json_object *list, const struct manager *manager, uint64_t now_ns);
