/* Where the names under a build-id came from, and which of two files may have that id. Anyone can link a program
 * with any id, so an id is a claim, and only the file's owner vouches for it. */
#pragma once

#include <perfrec/build-id.h>
#include <perfrec/text.h>

/* Is added to the uid of a file that other users can write. */
#define OWNER_SHARED (1U << 31)
#define OWNER_ANYONE UINT32_MAX
#define SOURCE_PATH_PARTS 6U
/* Raise it when the same file gives better names than before, so that stored ones are made again. */
#define NAMES_EDITION 1U

/* It is stored as it is, behind the names. */
struct symbol_source {
        uint32_t owner;
        uint32_t quality;                 /* higher is better; 0 if the file could not be read */
        uint32_t path[SOURCE_PATH_PARTS]; /* hashes of the first folders, and last of the whole */
        char name[31];                    /* the end of the path, for the log */
        uint8_t edition;                  /* of what made the names; 0 if they go with a copy of version 0.1.0 */
};

#define QUALITY_STRIPPED 1U

static inline uint32_t symbol_quality(uint32_t n_symbols, bool has_dwarf)
{
        return n_symbols == 0 ? QUALITY_STRIPPED : 2 * MIN(n_symbols, INT32_MAX - 1) + has_dwarf;
}

static inline bool quality_has_dwarf(uint32_t quality)
{
        return quality > QUALITY_STRIPPED && quality % 2 == 1;
}

static inline struct symbol_source symbol_source_make(uint32_t owner, uint32_t quality, const char *path)
{
        struct symbol_source source = { .owner = owner, .quality = quality, .edition = NAMES_EDITION };
        const char *end = path;

        for (size_t i = 0; i < SOURCE_PATH_PARTS; i++) {
                end = i == SOURCE_PATH_PARTS - 1 || !*end ? strchr(end, '\0') : strchrnul(end + 1, '/');
                source.path[i] = (uint32_t)hash_bytes(0, path, (size_t)(end - path));
        }
        text_copy(source.name, sizeof(source.name), path + saturating_sub(strlen(path), sizeof(source.name) - 1));
        return source;
}

/* Whether a file may be recorded under an id that another has. Everyone trusts root's names, and nobody those of
 * another user. Nor may root's stripped file take the place of a user's names. */
static inline bool symbol_source_may_share(const struct symbol_source *file, const struct symbol_source *holder)
{
        if (file->owner == holder->owner)
                return true;
        return file->owner == 0 ? file->quality > QUALITY_STRIPPED || holder->quality <= QUALITY_STRIPPED
                                : holder->owner == 0 && holder->quality >= file->quality;
}

static inline bool symbol_source_replaces(const struct symbol_source *file, const struct symbol_source *stored)
{
        if (file->owner != stored->owner)
                return file->owner == 0;
        return file->quality > stored->quality ||
               (file->quality == stored->quality && file->edition > stored->edition);
}
