#include "top/lines.h"

#include <langinfo.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>
#include <stdarg.h>
#include <wchar.h>

#define DOTS ".."

bool locale_has_utf8(void)
{
        return streq(nl_langinfo(CODESET), "UTF-8");
}

/* The columns of the first character, or 0 if the terminal may not draw it in cells of its own. */
static size_t measure(const char *text, size_t *ret_bytes)
{
        mbstate_t state = { 0 };
        wchar_t character;

        *ret_bytes = 1;
        if ((unsigned char)*text < 0x80 || !locale_has_utf8())
                return (unsigned char)*text < 0x80;

        size_t n_bytes = mbrtowc(&character, text, strnlen(text, MB_LEN_MAX), &state);
        if (n_bytes > MB_LEN_MAX || wcwidth(character) < 1)
                return 0;
        *ret_bytes = n_bytes;
        return (size_t)wcwidth(character);
}

/* As text_escape_whole(), and with the bytes of such characters escaped too. */
static char *escape(struct lines *lines, const char *text)
{
        _cleanup_free_ char *printable = text_escape_whole(text);
        char *result = printable ? malloc(strlen(printable) * strlen("\\xNN") + 1) : NULL, *end = result;
        size_t n_bytes;

        lines->failed |= !result;
        if (!result)
                return NULL;
        for (const char *rest = printable; *rest; rest += n_bytes)
                if (measure(rest, &n_bytes) > 0)
                        end = mempcpy(end, rest, n_bytes);
                else
                        end += snprintf(end, sizeof("\\xNN"), "\\x%02x", (unsigned char)*rest);
        *end = '\0';
        return result;
}

/* The bytes of an escaped text that fit into so many columns, and how many they take. */
static size_t fit(const char *printable, size_t n_columns, size_t *ret_columns)
{
        size_t length = 0, n_bytes, width;

        *ret_columns = 0;
        while (printable[length] && *ret_columns + (width = measure(printable + length, &n_bytes)) <= n_columns) {
                length += n_bytes;
                *ret_columns += width;
        }
        return length;
}

static void put_printable(struct lines *lines, const char *printable, size_t n_columns)
{
        size_t used;

        n_columns = MIN(n_columns, lines->width - lines->column);
        size_t length = fit(printable, n_columns, &used);
        bool has_dots = printable[length] && n_columns > 2 * strlen(DOTS);
        if (has_dots)
                length = fit(printable, n_columns - strlen(DOTS), &used);

        buffer_append(&lines->text, printable, length);
        buffer_append(&lines->text, DOTS, has_dots ? strlen(DOTS) : 0);
        lines->column += used + (has_dots ? strlen(DOTS) : 0);
}

void lines_put_cut(struct lines *lines, const char *text, size_t n_columns)
{
        _cleanup_free_ char *printable = escape(lines, text);

        put_printable(lines, printable ?: "", n_columns);
}

void lines_put_function(struct lines *lines, const char *name, size_t n_columns)
{
        _cleanup_free_ char *printable = escape(lines, name);

        n_columns = MIN(n_columns, lines->width - lines->column);
        put_printable(lines, NAME_SHORTENED(printable ?: "", n_columns), n_columns);
}

void lines_put(struct lines *lines, const char *format, ...)
{
        char text[8 * LINE_COLUMNS_MAX];
        va_list arguments;

        va_start(arguments, format);
        vsnprintf(text, sizeof(text), format, arguments);
        va_end(arguments);
        lines_put_cut(lines, text, SIZE_MAX);
}

void lines_pad(struct lines *lines, size_t column)
{
        for (; lines->column < MIN(column, lines->width); lines->column++)
                buffer_append(&lines->text, " ", 1);
}

void lines_end(struct lines *lines, enum line_style style)
{
        while (lines->text.size > 0 && lines->text.data[lines->text.size - 1] == ' ')
                lines->text.size--;
        buffer_append_string(&lines->text, "");

        if (lines->all.count < lines->height) {
                char *text = buffer_status(&lines->text) < 0 ? NULL : strdup((char *)lines->text.data);

                if (!text || array_append(&lines->all, (struct line){ text, style }) < 0) {
                        free(text);
                        lines->failed = true;
                }
        }
        buffer_clear(&lines->text);
        lines->column = 0;
}

void lines_add_wrapped(struct lines *lines, const char *text, size_t n_lines, enum line_style style)
{
        _cleanup_free_ char *printable = escape(lines, text);
        size_t used;

        for (const char *rest = printable; rest && *rest && n_lines > 0; n_lines--) {
                size_t length = fit(rest, lines->width, &used);
                const char *space = rest[length] ? memrchr(rest, ' ', length + 1) : NULL;

                if (n_lines == 1) {
                        put_printable(lines, rest, SIZE_MAX);
                } else {
                        length = space && (size_t)(space - rest) > length / 2 ? (size_t)(space - rest) : length;
                        buffer_append(&lines->text, rest, length);
                        rest += length + (rest[length] == ' ');
                }
                lines_end(lines, style);
        }
}

void lines_done(struct lines *lines)
{
        ARRAY_FOREACH(line, &lines->all)
                free(line->text);
        array_done(&lines->all);
        buffer_done(&lines->text);
}
