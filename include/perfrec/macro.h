/* Ownership and arithmetic helpers that every file uses. */
#pragma once

#include <dirent.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define _cleanup_(function) __attribute__((cleanup(function)))
#define _cleanup_free_ _cleanup_(freep)
#define _cleanup_close_ _cleanup_(closep)
#define _printf_(format_index, first_argument) __attribute__((format(printf, format_index, first_argument)))
#define _unused_ __attribute__((unused))

#define ELEMENTSOF(array) (sizeof(array) / sizeof((array)[0]))
#define ALIGN_TO(value, step) (((value) + (step)-1) / (step) * (step))

#define TAKE_PTR(pointer)                                                                                          \
        __extension__({                                                                                            \
                __typeof__(pointer) taken_ = (pointer);                                                            \
                (pointer) = NULL;                                                                                  \
                taken_;                                                                                            \
        })
#define TAKE_FD(fd)                                                                                                \
        __extension__({                                                                                            \
                int taken_fd_ = (fd);                                                                              \
                (fd) = -1;                                                                                         \
                taken_fd_;                                                                                         \
        })
#define TAKE_STRUCT(object)                                                                                        \
        __extension__({                                                                                            \
                __typeof__(object) taken_ = (object);                                                              \
                memset(&(object), 0, sizeof(object));                                                              \
                taken_;                                                                                            \
        })

/* Defines FUNCTIONp, the form of a destructor that _cleanup_() takes. */
#define DEFINE_CLEANUP(type, function)                                                                             \
        static inline void function##p(type *pointer)                                                              \
        {                                                                                                          \
                if (*pointer)                                                                                      \
                        function(*pointer);                                                                        \
        }

DEFINE_CLEANUP(FILE *, fclose)
DEFINE_CLEANUP(DIR *, closedir)

static inline void freep(void *pointer)
{
        free(*(void **)pointer);
}

static inline void closep(int *fd)
{
        if (*fd >= 0)
                close(TAKE_FD(*fd));
}

static inline bool streq(const char *a, const char *b)
{
        return strcmp(a, b) == 0;
}

/* What follows the prefix, or NULL if the text does not start with it. */
static inline const char *startswith(const char *text, const char *prefix)
{
        size_t length = strlen(prefix);
        return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* What follows the folder in the path, or NULL if that is neither the folder nor in it. */
static inline const char *path_startswith(const char *path, const char *folder)
{
        const char *rest = startswith(path, folder);
        return rest && (*rest == '\0' || *rest == '/') ? rest : NULL;
}

/* Where the suffix starts, or NULL if the text does not end with it. */
static inline const char *endswith(const char *text, const char *suffix)
{
        size_t length = strlen(text), suffix_length = strlen(suffix);
        if (length < suffix_length || !streq(text + length - suffix_length, suffix))
                return NULL;
        return text + length - suffix_length;
}

static inline uint64_t saturating_sub(uint64_t a, uint64_t b)
{
        return a > b ? a - b : 0;
}

static inline uint64_t saturating_add(uint64_t a, uint64_t b)
{
        return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}
