/* cmocka, and scratch trees that stand in for /proc, /sys or a store. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <perfrec/macro.h>

#define TEST(name) static void name(_unused_ void **state)
#define assert_ok(call) assert_in_range(call, 0, INT32_MAX)
#define assert_contains(text, part)                                                                                \
        do {                                                                                                       \
                if (!strstr(text, part))                                                                           \
                        fail_msg("\"%s\" lacks \"%s\"", text, part);                                               \
        } while (0)

struct tree {
        char path[256];
        int fd;
};

struct tree tree_new(void);
/* Both create the folders on the way. */
void tree_write(const struct tree *tree, const char *path, const char *text);
void tree_write_bytes(const struct tree *tree, const char *path, const void *data, size_t n_bytes);
void tree_done(struct tree *tree);

/* For an id_client that never answers. */
struct view;
struct mapping;
void request_id_in_vain(void *context, const struct view *view, const struct mapping *mapping, uint64_t time_ns);
#define SILENT_IDS ((struct id_client){ .request = request_id_in_vain })
