#include <perfrec/build-id.h>

static const char placeholder_prefix[] = { 'p', 'e', 'r', 'f', 'r', 'e', 'c', 'd' };

/* Far more files than one recording's samples touch. Beyond it the ids are in the MMAP2 records alone. */
#define ENTRIES_MAX 100000

struct build_id build_id_make(const void *bytes, size_t n_bytes)
{
        struct build_id id = { .size = (uint8_t)MIN(n_bytes, BUILD_ID_MAX_BYTES) };

        memcpy(id.bytes, bytes, id.size);
        return id;
}

struct build_id build_id_placeholder(const char *path, uint64_t device, uint64_t inode)
{
        struct build_id id = { .size = BUILD_ID_MAX_BYTES };
        uint64_t hash = hash_text(device, path);
        uint32_t short_inode = (uint32_t)(inode ^ (inode >> 32));

        memcpy(id.bytes, placeholder_prefix, sizeof(placeholder_prefix));
        memcpy(id.bytes + sizeof(placeholder_prefix), &hash, sizeof(hash));
        memcpy(id.bytes + sizeof(placeholder_prefix) + sizeof(hash), &short_inode, sizeof(short_inode));
        return id;
}

bool build_id_is_placeholder(const struct build_id *id)
{
        return id->size == BUILD_ID_MAX_BYTES &&
               memcmp(id->bytes, placeholder_prefix, sizeof(placeholder_prefix)) == 0;
}

int build_id_list_add(struct build_id_list *list, const struct build_id *id, bool kernel, const char *path)
{
        if (id->size == 0 || build_id_is_placeholder(id) || list->entries.count >= ENTRIES_MAX)
                return 0;

        uint64_t key = hash_text(hash_bytes(0, id->bytes, sizeof(id->bytes)), path);
        if (u64map_get(&list->seen, key))
                return 0;

        _cleanup_free_ char *copy = strdup(path);
        if (!copy || array_append(&list->entries, (struct build_id_entry){ *id, kernel, copy }) < 0)
                return -ENOMEM;
        TAKE_PTR(copy);
        return u64map_put(&list->seen, key, 1);
}

int build_id_list_extend(struct build_id_list *list, const struct build_id_list *more)
{
        ARRAY_FOREACH(entry, &more->entries) {
                int r = build_id_list_add(list, &entry->id, entry->kernel, entry->path);
                if (r < 0)
                        return r;
        }
        return 0;
}

void build_id_list_done(struct build_id_list *list)
{
        ARRAY_FOREACH(entry, &list->entries)
                free(entry->path);
        array_done(&list->entries);
        u64map_done(&list->seen);
}
