#include "ini-text.h"
#include <ctype.h>
#include <perfrec/text.h>

#define BYTE_ORDER_MARK "\ufeff"
#define NO_BREAK_SPACE "\u00a0"

/* Each list ends with NULL. */
static const char *const double_quotes[] = { "\"", "\u201c", "\u201d", "\u201e", "\u00ab", "\u00bb", NULL };
static const char *const single_quotes[] = { "'", "\u2018", "\u2019", "\u201a", NULL };

/* The length of the character of this list that the text starts with, or 0. */
static size_t match(const char *text, const char *const *characters)
{
        for (; *characters; characters++)
                if (startswith(text, *characters))
                        return strlen(*characters);
        return 0;
}

void ini_text_clean(char *line)
{
        const char *rest = startswith(line, BYTE_ORDER_MARK) ?: line;

        while (*rest) {
                const char *after_space = startswith(rest, NO_BREAK_SPACE);

                *line++ = (char)(after_space ? ' ' : *rest);
                rest = after_space ?: rest + 1;
        }
        *line = '\0';
}

void ini_text_fold(char *word)
{
        for (; *word; word++)
                *word = (char)(*word == '_' ? '-' : tolower((unsigned char)*word));
}

static const char *const *quotes_at(const char *text)
{
        if (match(text, double_quotes) > 0)
                return double_quotes;
        return match(text, single_quotes) > 0 ? single_quotes : NULL;
}

static bool only_comment_follows(const char *text)
{
        text += strspn(text, " \t");
        return *text == '\0' || *text == '#' || *text == ';';
}

/* Leaves what the quotes enclose, if they close at the end of the value. */
static bool unquote(char *text)
{
        const char *const *quotes = quotes_at(text);
        if (!quotes)
                return false;

        char *start = text + match(text, quotes), *end = start;
        while (*end && match(end, quotes) == 0)
                end++;
        if (*end == '\0' || !only_comment_follows(end + match(end, quotes)))
                return false;
        *end = '\0';
        memmove(text, start, (size_t)(end - start) + 1);
        return true;
}

static char *find_comment(char *text)
{
        char *cursor = text;

        while (*cursor && !(strchr("#;", *cursor) && (cursor == text || isblank((unsigned char)cursor[-1]))))
                cursor++;
        return cursor;
}

int ini_text_value(char *text, char **ret, struct error *error)
{
        *ret = text = text_strip(text);
        if (quotes_at(text))
                return unquote(text) ? 0
                                     : error_set(error, -EINVAL,
                                                 "the quote must close at the end of the value: %.200s", text);

        char *comment = find_comment(text), *equals = strchr(text, '=');
        if (equals && equals < comment && unquote(equals + 1))
                return 0;

        *comment = '\0';
        *ret = text_strip(text);
        if (endswith(*ret, "\\"))
                return error_set(error, -EINVAL,
                                 "a backslash does not continue a line: join the lines, or repeat the key");
        return 0;
}
