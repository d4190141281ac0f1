#include <perfrec/error.h>
#include <stdarg.h>

int error_set(struct error *error, int code, const char *format, ...)
{
        va_list arguments;

        va_start(arguments, format);
        errno = -code;
        vsnprintf(error->text, sizeof(error->text), format, arguments);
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
