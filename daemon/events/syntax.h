/* The grammar of an event list. Nothing here asks what the machine has. */
#pragma once

#include <perfrec/array.h>
#include <perfrec/error.h>

#define EVENT_TEXT_BYTES 512U
#define EVENT_WORD_BYTES 128U

enum modifier {
        MODIFIER_USER = 1 << 0,
        MODIFIER_KERNEL = 1 << 1,
        MODIFIER_HYPERVISOR = 1 << 2,
        MODIFIER_GUEST = 1 << 3,
        MODIFIER_HOST = 1 << 4,
        MODIFIER_NO_IDLE = 1 << 5,
        MODIFIER_HIGHEST_PRECISION = 1 << 6,
        MODIFIER_READ = 1 << 7,
        MODIFIER_PINNED = 1 << 8,
        MODIFIER_EXCLUSIVE = 1 << 9,
        MODIFIER_WEAK = 1 << 10,
};

#define PRECISION_MAX 3U

struct modifiers {
        uint32_t flags;
        uint32_t precision;
};

struct term {
        char key[EVENT_WORD_BYTES];
        char value[EVENT_WORD_BYTES]; /* empty for a bare word */
};

struct terms {
        struct term *items;
        size_t count, capacity;
};

/* NAME[:TRACEPOINT][/TERMS/][:MODIFIERS] */
struct event_spec {
        char text[EVENT_TEXT_BYTES];       /* as it was typed */
        char name[EVENT_WORD_BYTES];       /* of an event, a PMU or a tracepoint's system */
        char tracepoint[EVENT_WORD_BYTES]; /* empty for other events */
        bool has_slashes;
        struct terms terms;
        char modifier_text[EVENT_WORD_BYTES]; /* its own */
        struct modifiers modifiers;           /* its own and its group's */
};

/* [NAME]{EVENT,...}[:MODIFIERS], or one event. All zeroes is empty. */
struct group_spec {
        char name[EVENT_WORD_BYTES];
        bool has_braces;
        ARRAY(struct event_spec) events;
};

/* Takes the next item of a list. After the last one the cursor is NULL. The caller frees the group, also on
 * failure. */
int group_spec_take(const char **cursor, struct group_spec *group, struct error *error);
void group_spec_done(struct group_spec *group);

/* Appends "KEY[=VALUE],...", which is also how sysfs describes an event. */
int terms_parse(const char *text, struct terms *terms, struct error *error);
/* The last term with this key, or NULL. */
const struct term *terms_find(const struct terms *terms, const char *key);
void terms_done(struct terms *terms);
/* A bare word counts as 1. */
int term_number(const struct term *term, uint64_t min, uint64_t max, uint64_t *ret, struct error *error);

struct suggestion;
/* Says that the suggestion's word is no known thing of this kind, and which one comes nearest. Returns -EINVAL. */
int error_unknown(struct error *error, const char *kind, const struct suggestion *suggestion);
