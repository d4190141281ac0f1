#include "events/syntax.h"

#include "events/event.h"
#include <perfrec/generic-events.h>

#include <ctype.h>
#include <inttypes.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

/* In the order of enum modifier, and then p, which is counted. */
#define MODIFIER_LETTERS "ukhGHIPSDeWp"
#define BLANKS " \t\n"
#define DELIMITERS ",:/{}='" BLANKS

int error_unknown(struct error *error, const char *kind, const struct suggestion *suggestion)
{
        if (!suggestion->best[0])
                return error_set(error, -EINVAL, "unknown %s '%s'", kind, TEXT_ESCAPED(suggestion->word));
        return error_set(error, -EINVAL, "unknown %s '%s'; the nearest is '%s'", kind,
                         TEXT_ESCAPED(suggestion->word), suggestion->best);
}

static int error_expected(struct error *error, const char *what, const char *rest)
{
        if (!*rest)
                return error_set(error, -EINVAL, "expected %s at the end", what);
        return error_set(error, -EINVAL, "expected %s before '%.40s'", what, TEXT_ESCAPED(rest));
}

static bool take_char(const char **cursor, char wanted)
{
        if (**cursor != wanted)
                return false;
        (*cursor)++;
        return true;
}

static void skip_blanks(const char **cursor)
{
        *cursor += strspn(*cursor, BLANKS);
}

static int take_until(const char **cursor, const char *stops, const char *what, char word[static EVENT_WORD_BYTES],
                      struct error *error)
{
        size_t length = strcspn(*cursor, stops);

        if (length == 0)
                return error_expected(error, what, *cursor);
        if (length >= EVENT_WORD_BYTES)
                return error_set(error, -EINVAL, "%s has at most %u bytes", what, EVENT_WORD_BYTES - 1);
        for (size_t i = 0; i < length; i++)
                if (iscntrl((unsigned char)(*cursor)[i]))
                        return error_set(error, -EINVAL, "%s cannot hold a control character", what);

        memcpy(word, *cursor, length);
        word[length] = '\0';
        *cursor += length;
        return 0;
}

static int take_value(const char **cursor, char value[static EVENT_WORD_BYTES], struct error *error)
{
        if (!take_char(cursor, '\''))
                return take_until(cursor, ",/{}" BLANKS, "a value", value, error);

        int r = take_until(cursor, "'", "a value", value, error);
        if (r >= 0 && !take_char(cursor, '\''))
                return error_expected(error, "a closing quote", *cursor);
        return r;
}

static int take_terms(const char **cursor, struct terms *terms, struct error *error)
{
        enum {
                TERMS_MAX = 64
        };

        do {
                struct term term = { 0 };

                if (terms->count == TERMS_MAX)
                        return error_set(error, -EINVAL, "an event has at most %d terms", TERMS_MAX);
                skip_blanks(cursor);
                int r = take_until(cursor, DELIMITERS, "a term", term.key, error);
                if (r >= 0 && take_char(cursor, '='))
                        r = take_value(cursor, term.value, error);
                if (r < 0)
                        return r;
                if (array_append(terms, term) < 0)
                        return error_no_memory(error);
                skip_blanks(cursor);
        } while (take_char(cursor, ','));
        return 0;
}

int terms_parse(const char *text, struct terms *terms, struct error *error)
{
        int r = take_terms(&text, terms, error);
        return r >= 0 && *text ? error_expected(error, "','", text) : r;
}

const struct term *terms_find(const struct terms *terms, const char *key)
{
        for (size_t i = terms->count; i-- > 0;)
                if (streq(terms->items[i].key, key))
                        return &terms->items[i];
        return NULL;
}

void terms_done(struct terms *terms)
{
        array_done(terms);
}

int term_number(const struct term *term, uint64_t min, uint64_t max, uint64_t *ret, struct error *error)
{
        uint64_t value = 1;

        if ((term->value[0] && parse_u64(term->value, 0, &value) < 0) || value < min || value > max)
                return error_set(error, -EINVAL, "%s takes a number from %" PRIu64 " to %" PRIu64 ", not '%s'",
                                 term->key, min, max, term->value);
        *ret = value;
        return 0;
}

static int error_unknown_modifier(struct error *error, unsigned char letter)
{
        char word[] = { (char)letter, '\0' };
        struct suggestion suggestion = { .word = word };
        int other_case = islower(letter) ? toupper(letter) : tolower(letter);

        /* Any letter is one edit away from any other, so only the letter case gives a hint. */
        if (strchr(MODIFIER_LETTERS, other_case))
                suggestion.best[0] = (char)other_case;
        error_unknown(error, "modifier", &suggestion);

        struct error unknown = *error;
        return error_set(error, -EINVAL, "%s (the modifiers are u k h p P S G H I D e W)", unknown.text);
}

static int modifiers_add(struct modifiers *modifiers, const char *text, struct error *error)
{
        static const char letters[] = MODIFIER_LETTERS;

        for (; *text; text++) {
                const char *letter = strchr(letters, *text);

                if (!letter)
                        return error_unknown_modifier(error, (unsigned char)*text);
                if (*letter != 'p')
                        modifiers->flags |= 1U << (letter - letters);
                else if (++modifiers->precision > PRECISION_MAX)
                        return error_set(error, -EINVAL, "the highest precision is :ppp");
        }
        return 0;
}

/* Tells sched:sched_switch from cycles:u, and from cycles:x, whose modifier is misspelled. */
static bool is_tracepoint(const char *name, const char *after_colon)
{
        size_t length = strcspn(after_colon, DELIMITERS);
        struct event_code code;

        if (strspn(after_colon, MODIFIER_LETTERS) == length)
                return false;
        return !generic_event_find(name, &code) || strcspn(after_colon, "_*?[") < length;
}

static int take_event_name(const char **cursor, struct event_spec *spec, struct error *error)
{
        int r = take_until(cursor, DELIMITERS, "an event name", spec->name, error);
        if (r < 0 || **cursor != ':' || !is_tracepoint(spec->name, *cursor + 1))
                return r;

        (*cursor)++;
        if (streq(spec->name, "mem") && isdigit((unsigned char)**cursor))
                return error_set(error, -EINVAL, "breakpoint events are not supported");
        return take_until(cursor, DELIMITERS, "a tracepoint name", spec->tracepoint, error);
}

static int take_event(const char **cursor, struct event_spec *spec, struct error *error)
{
        skip_blanks(cursor);
        const char *start = *cursor;

        int r = take_event_name(cursor, spec, error);
        if (r < 0)
                return r;

        spec->has_slashes = take_char(cursor, '/');
        if (spec->has_slashes && !take_char(cursor, '/')) {
                r = take_terms(cursor, &spec->terms, error);
                if (r < 0)
                        return r;
                if (!take_char(cursor, '/'))
                        return error_expected(error, "a closing '/'", *cursor);
        }

        if (take_char(cursor, ':') || isalpha((unsigned char)**cursor)) {
                r = take_until(cursor, DELIMITERS, "a modifier", spec->modifier_text, error);
                if (r < 0)
                        return r;
        }

        size_t length = (size_t)(*cursor - start);
        if (length >= sizeof(spec->text))
                return error_set(error, -EINVAL, "an event has at most %u bytes", EVENT_TEXT_BYTES - 1);
        memcpy(spec->text, start, length);
        skip_blanks(cursor);
        return modifiers_add(&spec->modifiers, spec->modifier_text, error);
}

static int take_member(const char **cursor, struct group_spec *group, struct error *error)
{
        if (group->events.count == EVENTS_MAX)
                return error_set(error, -EINVAL, "a group has at most %u events", EVENTS_MAX);

        struct event_spec *spec = array_push(&group->events);
        return spec ? take_event(cursor, spec, error) : error_no_memory(error);
}

static int take_group(const char **cursor, struct group_spec *group, struct error *error)
{
        char modifier_text[EVENT_WORD_BYTES] = "";

        int r = **cursor == '{' ? 0 : take_until(cursor, "{", "a group name", group->name, error);
        if (r < 0)
                return r;

        (*cursor)++;
        do {
                r = take_member(cursor, group, error);
                if (r < 0)
                        return r;
        } while (take_char(cursor, ','));
        if (!take_char(cursor, '}'))
                return error_expected(error, "',' or '}'", *cursor);

        if (take_char(cursor, ':'))
                r = take_until(cursor, DELIMITERS, "a modifier", modifier_text, error);
        for (size_t i = 0; r >= 0 && i < group->events.count; i++)
                r = modifiers_add(&group->events.items[i].modifiers, modifier_text, error);
        return r;
}

int group_spec_take(const char **cursor, struct group_spec *group, struct error *error)
{
        skip_blanks(cursor);
        group->has_braces = (*cursor)[strcspn(*cursor, DELIMITERS)] == '{';

        int r = group->has_braces ? take_group(cursor, group, error) : take_member(cursor, group, error);
        if (r < 0)
                return r;

        skip_blanks(cursor);
        if (!**cursor)
                *cursor = NULL;
        else if (!take_char(cursor, ','))
                return error_expected(error, "','", *cursor);
        return 0;
}

void group_spec_done(struct group_spec *group)
{
        ARRAY_FOREACH(spec, &group->events)
                terms_done(&spec->terms);
        array_done(&group->events);
}
