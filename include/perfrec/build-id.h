/* Build-ids as perf.data holds them, and the list that becomes a file's BUILD_ID section. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/u64map.h>

/* A longer id is cut to this. */
#define BUILD_ID_MAX_BYTES 20U

struct build_id {
        uint8_t size;
        uint8_t bytes[BUILD_ID_MAX_BYTES]; /* zero filled */
};

struct build_id build_id_make(const void *bytes, size_t n_bytes);
/* An id that no file has. It keeps a reader from using whatever file it finds at a mapping's path. */
struct build_id build_id_placeholder(const char *path, uint64_t device, uint64_t inode);
bool build_id_is_placeholder(const struct build_id *id);

static inline bool build_id_equal(const struct build_id *a, const struct build_id *b)
{
        return memcmp(a, b, sizeof(*a)) == 0;
}

/* For a u64map. */
static inline uint64_t build_id_key(const struct build_id *id)
{
        return hash_bytes(0, id, sizeof(*id));
}

struct build_id_entry {
        struct build_id id;
        bool kernel;
        char *path;
};

/* Each pair of id and path once. All zeroes is an empty list. */
struct build_id_list {
        ARRAY(struct build_id_entry) entries;
        struct u64map seen;
};

/* Passes over empty ids and placeholders. */
int build_id_list_add(struct build_id_list *list, const struct build_id *id, bool kernel, const char *path);
int build_id_list_extend(struct build_id_list *list, const struct build_id_list *more);
void build_id_list_done(struct build_id_list *list);
