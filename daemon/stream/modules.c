#include "stream/modules.h"

static uint64_t module_key(const struct mapping *mapping)
{
        const struct binary *binary = mapping->binary;

        return hash_bytes(hash_bytes(mapping->start, binary->path, strlen(binary->path)), &binary->id,
                          sizeof(binary->id));
}

bool modules_update(struct modules *modules, const struct snapshot *snapshot)
{
        _cleanup_(modules_done) struct modules before = TAKE_STRUCT(*modules);
        size_t n_before = before.keys.count;

        modules->known = true;
        ARRAY_FOREACH(mapping, &snapshot->mappings)
                if (mapping->binary->kind == BINARY_MODULE) {
                        uint64_t key = module_key(mapping);
                        (void)u64map_put(&modules->keys, key, true);
                        u64map_remove(&before.keys, key);
                }
        return before.known && (before.keys.count > 0 || modules->keys.count != n_before);
}

void modules_done(struct modules *modules)
{
        u64map_done(&modules->keys);
}
