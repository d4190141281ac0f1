/* The explanation that goes with a negative errno, for failures that a person has to mend. */
#pragma once

#include <perfrec/macro.h>
#include <stdarg.h>

enum {
        EXIT_USAGE = 2, /* wrong usage or configuration */
};

struct error {
        char text[768];
};

/* Both return the code, a negative errno, which is also what %m prints. */
int error_set(struct error *error, int code, const char *format, ...) _printf_(3, 4);
/* Puts the text and ": " before what the error already says. */
int error_prefix(struct error *error, int code, const char *format, ...) _printf_(3, 4);

int error_no_memory(struct error *error);

/* What error_set() and the log have in common. */
void error_format(char *text, size_t size, int code, const char *format, va_list arguments) _printf_(4, 0);
