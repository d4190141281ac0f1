/* Tables of settings. Each entry is a key of a section in a file, and a long flag. */
#pragma once

#include <perfrec/flags.h>
#include <perfrec/ini-file.h>

enum key_type {
        KEY_CUSTOM,   /* parsed by its own function */
        KEY_BOOLEAN,  /* bool */
        KEY_NUMBER,   /* uint64_t, from min to max */
        KEY_SIZE,     /* uint64_t */
        KEY_DURATION, /* uint64_t, from min to max if there is a max; "none" is 0 */
        KEY_TEXT,     /* char *, which is NULL if empty */
        KEY_PATH,     /* char *, which is NULL for a preset that is no path, such as "auto" */
};

/* A table ends with an entry that has no name. */
struct config_key {
        const char *name;
        char letter;                 /* of the short flag, or 0 */
        const char *argument, *help; /* as in struct flag */
        const char *preset;          /* the default, as a value; NULL if the table's owner sets it */
        enum key_type type;
        uint32_t offset; /* of the field in the configuration */
        uint64_t min, max;
        int (*parse)(void *field, const char *value, struct error *error);
        int (*check)(const char *value, struct error *error); /* of a text that is not empty; may be NULL */
};

/* An entry's type and offset. */
#define KEY_FIELD(key_type, config, field) .type = (key_type), .offset = offsetof(struct config, field)

/* NULL if there is none. */
const struct config_key *config_key_find(const struct config_key *keys, const char *name);
/* -EINVAL with the reason if the value is wrong. The reason does not name the key. */
int config_key_set(const struct config_key *key, void *config, const char *value, struct error *error);
int config_keys_set_presets(const struct config_key *keys, void *config, struct error *error);

/* Takes a line of a file, where an empty value means the preset and a path must be absolute. */
int config_key_assign(const struct config_key *key, void *config, const struct ini_entry *entry,
                      struct error *error);
/* Says that the line's key is unknown, and offers the nearest of the table and of the other names, which end with
 * NULL. Returns -EINVAL. */
int config_keys_refuse(const struct config_key *keys, const char *const *others, const struct ini_entry *entry,
                       struct error *error);

#define CONFIG_KEYS_MAX 32U

struct key_flags {
        struct flag flags[CONFIG_KEYS_MAX + 1];
        char helps[CONFIG_KEYS_MAX][128];
};

void key_flags_init(struct key_flags *flags, const struct config_key *keys,
                    int (*take)(void *context, const struct flag *flag, const char *value, struct error *error));
