/* A list of strings that it owns. All zeroes is an empty list. */
#pragma once

#include <perfrec/array.h>

struct strings {
        char **items;
        size_t count, capacity;
};

int strings_add(struct strings *list, const char *text);
int strings_addf(struct strings *list, const char *format, ...) _printf_(2, 3);
int strings_extend(struct strings *list, const struct strings *more);
bool strings_contain(const struct strings *list, const char *text);
bool strings_equal(const struct strings *a, const struct strings *b);
void strings_sort(struct strings *list);
/* For a list of KEY=VALUE: the last value of the key, or NULL. */
const char *strings_value(const struct strings *list, const char *key);
void strings_done(struct strings *list);
