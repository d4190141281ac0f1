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
#define HEX_DIGITS "0123456789abcdef"
#define RUST_HASH_BYTES (sizeof("17h0123456789abcdefE") - 1)
#define LLVM_SUFFIX ".llvm."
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

        if (n_bytes > 0)
                memcpy(expansion->text + expansion->length, piece, n_bytes);
        expansion->length += n_bytes;
        expansion->text[expansion->length] = '\0';
        if (n_bytes < length) {
                memcpy(expansion->text + expansion->length, CUT_MARK, sizeof(CUT_MARK));
                longjmp(expansion->full, 1);
        }
}

/* Where the hash of a name in Rust's older mangling begins, or NULL for any other name. */
static const char *find_rust_hash(const char *name)
{
        const char *at = startswith(name, "_ZN");

        while (at && *at >= '1' && *at <= '9') {
                const char *hash = startswith(at, "17h");
                if (hash && strspn(hash, HEX_DIGITS) == 16 && hash[16] == 'E' &&
                    (!hash[17] || strchr(".@", hash[17])))
                        return at > name + strlen("_ZN") ? at : NULL;

                char *part;
                size_t length = strtoul(at, &part, 10);
                at = strnlen(part, length) == length ? part + length : NULL;
        }
        return NULL;
}

static void append_utf8(struct expansion *expansion, uint32_t point)
{
        static const uint8_t leads[] = { 0, 0xc0, 0xe0, 0xf0 };
        size_t n_more = (size_t)(point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
        char bytes[4];

        for (size_t i = n_more; i > 0; i--, point >>= 6)
                bytes[i] = (char)(0x80 | (point & 0x3f));
        bytes[0] = (char)(leads[n_more] | point);
        append(bytes, n_more + 1, expansion);
}

/* Takes one character, ".." or an escape between two dollar signs, and returns what follows. */
static const char *append_rust_character(struct expansion *expansion, const char *at, const char *end)
{
        static const struct {
                const char *mangled, *plain;
        } escapes[] = { { "..", "::" },  { "$SP$", "@" }, { "$BP$", "*" }, { "$RF$", "&" }, { "$LT$", "<" },
                        { "$GT$", ">" }, { "$LP$", "(" }, { "$RP$", ")" }, { "$C$", "," } };

        for (size_t i = 0; (*at == '.' || *at == '$') && i < ELEMENTSOF(escapes); i++) {
                const char *rest = startswith(at, escapes[i].mangled);

                if (rest && rest <= end) {
                        append(escapes[i].plain, strlen(escapes[i].plain), expansion);
                        return rest;
                }
        }

        const char *digits = startswith(at, "$u"), *last = digits ? digits + strspn(digits, HEX_DIGITS) : end;
        unsigned long point = last < end && *last == '$' ? strtoul(digits, NULL, 16) : 0;
        if (point < ' ' || point > 0x10ffff) {
                append(at, 1, expansion);
                return at + 1;
        }
        append_utf8(expansion, (uint32_t)point);
        return last + 1;
}

/* libiberty leaves letters beyond ASCII escaped. */
static void expand_older_rust(struct expansion *expansion, const char *hash)
{
        for (const char *at = expansion->mangled + strlen("_ZN"); at < hash;) {
                char *part;
                size_t length = strtoul(at, &part, 10);

                for (at = part + (length > 1 && startswith(part, "_$")); at < part + length;)
                        at = append_rust_character(expansion, at, part + length);
                if (at < hash)
                        append("::", 2, expansion);
        }
}

/* Such as ".cold". ".llvm.NUMBER" only keeps names apart for the linker. */
static void append_rust_suffix(struct expansion *expansion, const char *suffix)
{
        const char *number = strstr(suffix, LLVM_SUFFIX) ?: strchr(suffix, '\0'),
                   *rest = *number ? strchrnul(number + strlen(LLVM_SUFFIX), '.') : number;

        append(suffix, (size_t)(number - suffix), expansion);
        append(rest, strlen(rest), expansion);
}

static bool expand(struct expansion *expansion)
{
        const char *mangled = expansion->mangled, *hash = find_rust_hash(mangled);

        if (hash) {
                expand_older_rust(expansion, hash);
                append_rust_suffix(expansion, hash + RUST_HASH_BYTES);
        } else if (startswith(mangled, "_R")) {
                /* Its limit is on depth alone, and ends references that go in a circle. */
                if (!rust_demangle_callback(mangled, DMGL_NO_OPTS, append, expansion))
                        return false;
                append_rust_suffix(expansion, strchrnul(mangled, '.'));
        } else if (!cplus_demangle_v3_callback(mangled, DMGL_NO_RECURSE_LIMIT, append, expansion)) {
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

bool perf_cannot_demangle(const char *name)
{
        const char *hash = find_rust_hash(name);

        if (!hash)
                return startswith(name, "_R") ||
                       (startswith(name, "_Z") && strlen(name) > DEMANGLER_USUAL_MAX_BYTES);

        for (const char *escape = name; (escape = strstr(escape, "$u")); escape++)
                if (strtoul(escape + 2, NULL, 16) > 0x7f)
                        return true;
        const char *suffix = hash + RUST_HASH_BYTES, *number = startswith(suffix, LLVM_SUFFIX);
        return strchr(number ?: suffix, '.');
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
