/* Configuration files as people save and type them: a main file, and the drop-ins in conf.d beside it. */
#pragma once

#include <perfrec/error.h>

#define INI_MAIN_PATH CONFIG_FOLDER "/perfrecd.conf"

#define INI_LINE_MAX_BYTES 65536U
#define INI_FILE_MAX_BYTES (4U << 20)
#define INI_DROP_INS_MAX 1024U
#define INI_ENTRIES_MAX 16384U /* headers and assignments of all files together */

/* A section's header, or an assignment. The strings last for the call. */
struct ini_entry {
        const char *kind;
        const char *name;  /* empty for a kind that takes none */
        const char *key;   /* in lower case and with - for _; NULL for the header */
        const char *value; /* without quotes and comment; perhaps empty */
        const char *file;
        uint32_t line;
        uint32_t file_number; /* counts from 1, in the order of reading */
};

struct ini_section {
        const char *kind;
        bool named; /* [KIND NAME] */
        /* The reader puts file and line before an error. NULL skips a section that is meant for another program. */
        int (*take)(void *context, const struct ini_entry *entry, struct error *error);
};

struct ini_reader {
        const struct ini_section *sections; /* ends with an entry that has no kind */
        void *context;
        uint32_t n_files, n_entries; /* read so far */
};

/* Reads the file, then those in conf.d whose names end in .conf, sorted. Whatever a person has to mend, an
 * unreadable file too, is -EINVAL. */
int ini_read_files(struct ini_reader *reader, const char *path, bool may_be_absent, struct error *error);
int ini_read_bytes(struct ini_reader *reader, const char *file, const void *data, size_t n_bytes,
                   struct error *error);

/* Says that the entry's key is unknown in its section, and offers this one instead. Returns -EINVAL. */
int ini_refuse_key(const struct ini_entry *entry, const char *nearest, struct error *error);
