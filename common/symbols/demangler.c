#include "demangler.h"

/* Or libiberty declares a basename() of its own. */
#define HAVE_DECL_BASENAME 1
#include <perfrec/text.h>
#include <perfrec/u64map.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
/* Debian's libiberty-dev has it in a folder, and Fedora's binutils-devel does not. */
#if __has_include(<libiberty/demangle.h>)
#include <libiberty/demangle.h>
#else
#include <demangle.h>
#endif

/* The library keeps its tables for C++ on the stack, and may recurse for every byte of a name. */
#define STACK_BYTES_PER_BYTE 1024U
#define STACK_BASE_BYTES (4U * 1024 * 1024)
#define CUT_MARK "..."
/* Go's linker adds it to symbols, and Go's tools do not show it. */
#define GO_ASSEMBLY_SUFFIX ".abi0"

struct expansion {
        const char *mangled, *suffix;
        char *text;
        size_t length;
        bool succeeded;
        jmp_buf full;
};

/* Back references let a short name expand without end, and the library has no other way to stop. */
static void append(const char *piece, size_t length, void *context)
{
        struct expansion *expansion = context;
        size_t n_bytes = MIN(length, SYMBOL_NAME_MAX_BYTES - sizeof(CUT_MARK) - expansion->length);

        memcpy(expansion->text + expansion->length, piece, n_bytes);
        expansion->length += n_bytes;
        expansion->text[expansion->length] = '\0';
        if (n_bytes < length) {
                memcpy(expansion->text + expansion->length, CUT_MARK, sizeof(CUT_MARK));
                longjmp(expansion->full, 1);
        }
}

static bool expand(struct expansion *expansion)
{
        /* Rust goes first, since its older names are valid C++ too. It keeps its limit, which is on depth alone. */
        if (!rust_demangle_callback(expansion->mangled, DMGL_NO_OPTS, append, expansion)) {
                expansion->length = 0;
                if (!cplus_demangle_v3_callback(expansion->mangled, DMGL_NO_RECURSE_LIMIT, append, expansion))
                        return false;
        }
        append(expansion->suffix, strlen(expansion->suffix), expansion);
        return expansion->length > 0;
}

static void expand_until_full(struct expansion *expansion)
{
        if (setjmp(expansion->full) == 0)
                expansion->succeeded = expand(expansion);
        else
                expansion->succeeded = true;
}

/* A context's function takes only arguments of the size of an int. */
static void enter(unsigned high, unsigned low)
{
        expand_until_full(u64map_pointer((uint64_t)high << 32 | low));
}

static void expand_on_own_stack(struct expansion *expansion, size_t length)
{
        size_t n_bytes = STACK_BASE_BYTES + length * STACK_BYTES_PER_BYTE;
        uint64_t address = (uintptr_t)expansion;
        ucontext_t outer, inner;

        void *stack = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (stack == MAP_FAILED)
                return;
        if (getcontext(&inner) == 0) {
                inner.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = n_bytes };
                inner.uc_link = &outer;
                makecontext(&inner, (void (*)(void))enter, 2, (unsigned)(address >> 32), (unsigned)address);
                (void)swapcontext(&outer, &inner);
        }
        munmap(stack, n_bytes);
}

const char *demangle(const char *name, char text[static SYMBOL_NAME_MAX_BYTES])
{
        if (endswith(name, GO_ASSEMBLY_SUFFIX)) {
                text_copy(text, MIN(strlen(name) - strlen(GO_ASSEMBLY_SUFFIX) + 1, SYMBOL_NAME_MAX_BYTES), name);
                return *text ? text : name;
        }
        if (!startswith(name, "_Z") && !startswith(name, "_R"))
                return name;

        size_t length = strcspn(name, "@"); /* before "@plt" */
        _cleanup_free_ char *mangled = length <= SYMBOL_NAME_MAX_BYTES ? strndup(name, length) : NULL;
        struct expansion expansion = { .mangled = mangled, .suffix = name + length, .text = text };

        if (mangled && length > DEMANGLER_USUAL_MAX_BYTES)
                expand_on_own_stack(&expansion, length);
        else if (mangled)
                expand_until_full(&expansion);
        return expansion.succeeded ? text : name;
}
