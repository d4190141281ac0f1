#include "path-ids.h"

#include <perfrec/feature-parse.h>

static uint64_t key_of(const char *path)
{
        return hash_text(0, path);
}

static int add(struct path_ids *ids, const char *path, const struct build_id *id)
{
        struct build_id *known = u64map_ensure(&ids->by_path, key_of(path), sizeof(*known));
        if (!known)
                return -ENOMEM;

        /* Nothing says which of two files at one path a mapping was of. */
        *known = known->size == 0 || memcmp(known, id, sizeof(*id)) == 0 ? *id : build_id_placeholder(path, 0, 0);
        return 0;
}

int path_ids_add_section(struct path_ids *ids, const struct feature_set *features)
{
        _cleanup_(build_id_list_done) struct build_id_list list = { 0 };

        if (feature_parse_build_ids(features, &list) == -ENOMEM)
                return -ENOMEM;
        ARRAY_FOREACH(entry, &list.entries) {
                /* perf lists the kernel under the path of its vmlinux, if it found one. */
                bool is_kernel = entry->kernel && entry->path[0] != '[' && !strstr(entry->path, ".ko");

                if (add(ids, is_kernel ? KERNEL_NAME : entry->path, &entry->id) < 0)
                        return -ENOMEM;
        }
        return 0;
}

int path_ids_add_record(struct path_ids *ids, const struct perf_event_header *record)
{
        struct feature_set features = { .present = 1U << FEATURE_BUILD_ID };

        /* The section is a row of such records. */
        features.sections[FEATURE_BUILD_ID] = (struct buffer){ .data = (uint8_t *)record, .size = record->size };
        return path_ids_add_section(ids, &features);
}

void path_ids_done(struct path_ids *ids)
{
        u64map_done_free(&ids->by_path);
}

void path_ids_identify(const struct path_ids *ids, struct binary *binary)
{
        if (binary_state(binary) == BINARY_IDENTIFIED || binary->kind == BINARY_ANONYMOUS)
                return;

        const struct build_id *id = u64map_get_pointer(&ids->by_path, key_of(binary->path));
        binary_settle(binary, id);
        binary->known_by_path = !id;
}
