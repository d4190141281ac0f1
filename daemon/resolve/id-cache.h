/* Remembers what was learned about the most recently used files. Any thread may call. */
#pragma once

#include "thread.h"
#include <perfrec/build-id.h>
#include <perfrec/segments.h>
#include <sys/stat.h>

#define ID_CACHE_GENERATION_MAX 4096U

/* One content of one file, from fstat(). */
struct file_version {
        uint64_t device, inode, size_bytes, ctime_ns;
};

static inline struct file_version file_version_of(const struct stat *status)
{
        return (struct file_version){ status->st_dev, status->st_ino, (uint64_t)status->st_size,
                                      timespec_to_ns(status->st_ctim) };
}

static inline bool file_version_equal(struct file_version a, struct file_version b)
{
        return memcmp(&a, &b, sizeof(a)) == 0;
}

struct file_facts {
        uint64_t mapped_device, mapped_inode; /* how the kernel names the file in a mapping */
        struct build_id id;                   /* of size 0 if the file has none */
        struct segments segments;
};

/* A full young generation replaces the old one. Needs pthread_mutex_init(), and zeroes otherwise. */
struct id_cache {
        pthread_mutex_t lock;
        struct u64map young, old;
};

bool id_cache_get(struct id_cache *cache, const struct file_version *version, struct file_facts *ret);
void id_cache_put(struct id_cache *cache, const struct file_version *version, const struct file_facts *facts);
void id_cache_done(struct id_cache *cache);
