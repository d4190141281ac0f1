#include <perfrec/error.h>

#define DESCRIPTOR_LIMIT_NAME "ulimit -n"

void error_format(char *text, size_t size, int code, const char *format, va_list arguments)
{
        errno = -code;
        vsnprintf(text, size, format, arguments);

        /* A lack of descriptors strikes whatever opens one next, so the remedy is added here for all of them. */
        if (code == -EMFILE && !strstr(text, DESCRIPTOR_LIMIT_NAME)) {
                size_t length = strlen(text);

                snprintf(text + length, size - length,
                         "; raise the descriptor limit (" DESCRIPTOR_LIMIT_NAME ", LimitNOFILE=)");
        }
}

int error_set(struct error *error, int code, const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        error_format(error->text, sizeof(error->text), code, format, arguments);
        va_end(arguments);
        return code;
}

int error_prefix(struct error *error, int code, const char *format, ...)
{
        struct error cause = *error, prefix;
        va_list arguments;

        va_start(arguments, format);
        errno = -code;
        vsnprintf(prefix.text, sizeof(prefix.text), format, arguments);
        va_end(arguments);
        return error_set(error, code, "%s: %s", prefix.text, cause.text);
}

int error_no_memory(struct error *error)
{
        return error_set(error, -ENOMEM, "out of memory");
}
