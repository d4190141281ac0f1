#include <ctype.h>
#include <perfrec/shorten.h>
#include <perfrec/text.h>
#include <wchar.h>

#define DOTS ".."
#define DOTS_COLUMNS (sizeof(DOTS) - 1)
#define CHARACTER_MAX_BYTES 4U
#define COLUMNS_MAX (SHORT_NAME_BYTES / CHARACTER_MAX_BYTES - 1)
#define FIRST_WIDE_CHARACTER 0x1100U

/* Steps over one character of valid UTF-8. One without width counts as 1, so that columns bound the bytes. */
static size_t take_character(const char **text)
{
        uint32_t point = (unsigned char)*(*text)++;
        unsigned n_more = point < 0x80 ? 0 : 1U + (point >= 0xe0) + (point >= 0xf0);

        if (n_more == 0)
                return 1;
        for (point &= 0x3fU >> n_more; n_more > 0 && **text; n_more--)
                point = point << 6 | ((unsigned char)*(*text)++ & 0x3fU);

        int width = wcwidth((wchar_t)point);
        return width == 2 || (width < 0 && point >= FIRST_WIDE_CHARACTER) ? 2 : 1;
}

size_t text_columns(const char *printable)
{
        size_t n_columns = 0;

        while (*printable)
                n_columns += take_character(&printable);
        return n_columns;
}

/* The length of what must not be taken for brackets, such as "operator<<" or "->". Otherwise 1. */
static size_t token_length(const char *text)
{
        const char *signs = startswith(text, "operator") ? text + strlen("operator") : NULL;

        if (signs)
                return (size_t)(signs - text) + (startswith(signs, "()") ? 2 : strspn(signs, "<=>-"));
        return startswith(text, "->") ? 2 : 1;
}

/* The bracket that closes one which is open before the text, or else the text's end. */
static const char *closing_bracket(const char *text)
{
        for (size_t depth = 1; *text; text += token_length(text))
                if (*text == '<' || *text == '(')
                        depth++;
                else if ((*text == '>' || *text == ')') && --depth == 0)
                        break;
        return text;
}

/* Other brackets are a part of the name: Java's Cart.<init>, Go's shop.(*Cart).Total, Rust's <Cart as Sum>::sum. */
static bool opens_arguments(const char *name, const char *text)
{
        return (*text == '<' || *text == '(') && text > name &&
               (isalnum((unsigned char)text[-1]) || strchr("_>)]", text[-1]) ||
                (*text == '<' && text - name >= 2 && (text[-1] == ' ' || startswith(text - 2, "::"))));
}

static void drop_arguments(char *name)
{
        char *kept = name;

        for (const char *text = name; *text;) {
                size_t length = token_length(text);
                /* In Rust's <Cart as Sum>::sum, the type tells more than the trait. */
                size_t n_opening =
                        *name == '<' && startswith(text, " as ") ? strlen(" as ") : opens_arguments(name, text);

                if (n_opening > 0) {
                        length = (size_t)(closing_bracket(text + n_opening) - text);
                        if (text[length] && length > n_opening + DOTS_COLUMNS) {
                                kept = (char *)memmove(kept, text, n_opening) + n_opening;
                                kept = mempcpy(kept, DOTS, DOTS_COLUMNS);
                                text += length;
                                length = 1;
                        }
                }
                memmove(kept, text, length);
                kept += length;
                text += length;
        }
        *kept = '\0';
}

/* A compiler adds these, after a dot, to the name of a function that it has copied or split. */
static bool names_clone(const char *part)
{
        static const char *const starts[] = { "isra.", "part.", "constprop.", "lto_priv.", "cold." };

        for (size_t i = 0; i < ELEMENTSOF(starts); i++)
                if (startswith(part, starts[i]))
                        return true;
        return streq(part, "cold");
}

/* Whether it tells too little without the part before it. */
static bool is_suffix(const char *part)
{
        return !*part || isdigit((unsigned char)*part) || strchr(":>){.", *part) ||
               startswith(part, "operator()") || names_clone(part);
}

static const char *find_method(const char *name)
{
        const char *method = name;

        for (const char *text = name; *text; text++)
                if ((*text == ':' || *text == '.') && !is_suffix(text + 1))
                        method = text + 1;
        return method;
}

/* Skips what is left of a namespace that was cut, but not of the method's class. */
static const char *next_part(const char *text, const char *method)
{
        const char *end = strchr(".:", text[-1]) ? text : text + strcspn(text, ".:");
        const char *next = end + strspn(end, ".:");

        return end == text ? MIN(next, method) : next < method && end[-1] != '<' && end[-1] != '(' ? next : text;
}

/* Returns the end of the copy. */
static char *copy_start(const char *text, size_t n_columns, char *target)
{
        const char *end = text;
        size_t used = 0;

        for (const char *next = text; *next && (used += take_character(&next)) <= n_columns;)
                end = next;
        return mempcpy(target, text, (size_t)(end - text));
}

static void cut(const char *name, size_t n_columns, char *target)
{
        const char *start = name, *method = find_method(name);
        size_t rest = text_columns(name);

        /* Dots at both ends would leave too little of the method. */
        if (rest > n_columns && method > name && text_columns(method) + DOTS_COLUMNS > n_columns) {
                start = method;
                rest = text_columns(method);
        } else if (rest > n_columns && method > name) {
                while (rest + DOTS_COLUMNS > n_columns)
                        rest -= take_character(&start);
                start = next_part(start, method);
                rest = text_columns(start);
                target = mempcpy(target, DOTS, DOTS_COLUMNS);
        }

        bool has_dots = rest > n_columns && n_columns > DOTS_COLUMNS;
        target = copy_start(start, n_columns - (has_dots ? DOTS_COLUMNS : 0), target);
        memcpy(target, has_dots ? DOTS : "", has_dots ? sizeof(DOTS) : 1);
}

char *name_shorten(const char *name, size_t n_columns, char target[static SHORT_NAME_BYTES])
{
        _cleanup_free_ char *printable = text_escape_whole(name);

        n_columns = MIN(n_columns, COLUMNS_MAX);
        if (printable && text_columns(printable) > n_columns)
                drop_arguments(printable);
        cut(printable ?: "?", n_columns, target);
        return target;
}

char *text_shorten(const char *text, size_t n_columns, char target[static SHORT_NAME_BYTES])
{
        _cleanup_free_ char *printable = text_escape_whole(text);
        const char *tail = printable ?: "?";
        size_t rest = text_columns(tail);
        char *end = target;

        n_columns = MIN(n_columns, COLUMNS_MAX);
        if (rest > n_columns && n_columns > DOTS_COLUMNS) {
                size_t n_first = (n_columns - DOTS_COLUMNS + 1) / 2;

                end = mempcpy(copy_start(tail, n_first, target), DOTS, DOTS_COLUMNS);
                n_columns -= n_first + DOTS_COLUMNS;
                while (rest > n_columns)
                        rest -= take_character(&tail);
        }
        *copy_start(tail, n_columns, end) = '\0';
        return target;
}

static bool is_left_out(const char *bracket)
{
        return *bracket == '(' || startswith(bracket, "<" DOTS ">") || startswith(bracket, "<…>");
}

/* Copies it without its arguments, or only without parameters and those that were left out. Empty if too long. */
static const char *copy_bare(const char *name, bool is_typed, char target[static SHORT_NAME_BYTES])
{
        size_t used = 0;

        for (const char *text = name; *text && (is_typed || *text != '.' || !names_clone(text + 1));) {
                size_t length = token_length(text);

                if (opens_arguments(name, text) && (!is_typed || is_left_out(text))) {
                        used -= used > 0 && target[used - 1] == ' ';
                        text = closing_bracket(text + 1);
                        text += *text != '\0';
                        continue;
                }
                if (used + length >= SHORT_NAME_BYTES)
                        return "";
                memcpy(target + used, text, length);
                used += length;
                text += length;
        }
        target[used] = '\0';
        return target;
}
#define BARE(name, is_typed) copy_bare(name, is_typed, (char[SHORT_NAME_BYTES]){ 0 })

static bool ends_in(const char *name, const char *word)
{
        const char *rest = startswith(word, DOTS), *global = startswith(word, "::");
        const char *start = endswith(name, rest ?: global ?: word);

        return start && *start && (start == name || rest || (!global && strchr(":./", start[-1])));
}

bool name_is_short_for(const char *word, const char *name)
{
        const char *typed = BARE(word, true);

        return ends_in(name, typed) || ends_in(BARE(name, false), typed);
}
