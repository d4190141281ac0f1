#include "demangler.h"

/* Or libiberty declares a basename() of its own. */
#define HAVE_DECL_BASENAME 1
#include <setjmp.h>
/* Debian's libiberty-dev has it in a folder, and Fedora's binutils-devel does not. */
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

struct output {
        char *text;
        size_t length;
        jmp_buf full;
};

/* Back references let a short name expand without end, and the library has no other way to stop. */
static void append(const char *piece, size_t length, void *context)
{
        struct output *output = context;

        if (length >= SYMBOL_NAME_MAX_BYTES - output->length)
                longjmp(output->full, 1);
        memcpy(output->text + output->length, piece, length);
        output->length += length;
        output->text[output->length] = '\0';
}

static bool expand(const char *mangled, const char *suffix, struct output *output)
{
        /* Rust goes first, since its older names are valid C++ too. */
        if (!rust_demangle_callback(mangled, DMGL_NO_OPTS, append, output)) {
                output->length = 0;
                if (!cplus_demangle_v3_callback(mangled, DMGL_NO_OPTS, append, output))
                        return false;
        }
        append(suffix, strlen(suffix), output);
        return output->length > 0;
}

static bool expand_if_it_fits(const char *mangled, const char *suffix, struct output *output)
{
        if (setjmp(output->full) != 0)
                return false;
        return expand(mangled, suffix, output);
}

const char *demangle(const char *name, char text[static SYMBOL_NAME_MAX_BYTES])
{
        struct output output = { .text = text };
        char mangled[SYMBOL_NAME_MAX_BYTES];
        size_t length = strcspn(name, "@"); /* before "@plt" or a version */

        if ((!startswith(name, "_Z") && !startswith(name, "_R")) || length >= sizeof(mangled))
                return name;
        memcpy(mangled, name, length);
        mangled[length] = '\0';
        return expand_if_it_fits(mangled, name + length, &output) ? text : name;
}
