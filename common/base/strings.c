#include <perfrec/strings.h>
#include <stdarg.h>

int strings_add(struct strings *list, const char *text)
{
        return strings_addf(list, "%s", text);
}

int strings_addf(struct strings *list, const char *format, ...)
{
        char *text;
        va_list arguments;

        va_start(arguments, format);
        int r = vasprintf(&text, format, arguments);
        va_end(arguments);
        if (r < 0)
                return -ENOMEM;

        r = array_append(list, text);
        if (r < 0)
                free(text);
        return r;
}

int strings_extend(struct strings *list, const struct strings *more)
{
        ARRAY_FOREACH(text, more) {
                int r = strings_add(list, *text);
                if (r < 0)
                        return r;
        }
        return 0;
}

bool strings_contain(const struct strings *list, const char *text)
{
        ARRAY_FOREACH(item, list)
                if (streq(*item, text))
                        return true;
        return false;
}

bool strings_equal(const struct strings *a, const struct strings *b)
{
        if (a->count != b->count)
                return false;
        for (size_t i = 0; i < a->count; i++)
                if (!streq(a->items[i], b->items[i]))
                        return false;
        return true;
}

static int compare_strings(const void *a, const void *b)
{
        return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
        array_sort(list, compare_strings);
}

const char *strings_value(const struct strings *list, const char *key)
{
        for (size_t i = list->count; i-- > 0;) {
                const char *rest = startswith(list->items[i], key);
                if (rest && *rest == '=')
                        return rest + 1;
        }
        return NULL;
}

void strings_done(struct strings *list)
{
        ARRAY_FOREACH(text, list)
                free(*text);
        array_done(list);
}
