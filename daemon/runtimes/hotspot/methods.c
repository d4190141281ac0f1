/* From a Method to its name, its source file and its lines. */
#include "hotspot.h"

#include <ctype.h>
#include <perfrec/u64map.h>

#define SYMBOL_MAX_BYTES 1024U
#define CONSTANT_UTF8 1U
#define HAS_LINE_TABLE 1U
#define LINE_TABLE_MAX_BYTES 8192U
#define LINE_MOVES_MAX 16384U
#define LINE_ESCAPE 0xffU

/* What is read of a Method before any of it is believed. */
struct reading {
        uint64_t const_method, pool, holder, symbols[3];
        uint8_t const_bytes[OBJECT_MAX_BYTES], pool_bytes[OBJECT_MAX_BYTES];
        char class[SYMBOL_MAX_BYTES], name[SYMBOL_MAX_BYTES], source[SYMBOL_MAX_BYTES];
};

/* UNSIGNED5, of Pack200. Since JDK 20 it does without the byte 0. */
uint32_t compressed_stream_read(struct compressed_stream *stream)
{
        uint32_t value = 0, excluded = stream->version >= 20;

        for (unsigned i = 0; i < 5 && stream->n_bytes > 0; i++) {
                uint32_t byte = *stream->bytes++;

                stream->n_bytes--;
                value += (byte - excluded) << (6 * i);
                if (byte < 192)
                        break;
        }
        return value;
}

static uint32_t read_signed(struct compressed_stream *stream)
{
        uint32_t value = compressed_stream_read(stream);

        return (value >> 1) ^ (0 - (value & 1));
}

/* Sorts them by bci, as compilers nearly do. Returns their number, which is at most that of the bytes. */
static uint32_t decode_lines(struct compressed_stream *stream, struct method_line *ret)
{
        uint32_t n_lines = 0, n_moves = 0, bci = 0, line = 0;

        while (stream->n_bytes > 0 && n_moves < LINE_MOVES_MAX) {
                uint32_t byte = *stream->bytes++, at = n_lines;

                stream->n_bytes--;
                if (byte == 0)
                        return n_lines;
                bci += byte == LINE_ESCAPE ? read_signed(stream) : byte >> 3;
                line += byte == LINE_ESCAPE ? read_signed(stream) : byte & 7;
                for (; at > 0 && ret[at - 1].bci > (uint16_t)bci; at--, n_moves++)
                        ret[at] = ret[at - 1];
                ret[at] = (struct method_line){ (uint16_t)bci, (uint16_t)line };
                n_lines++;
        }
        /* A part of them would give wrong lines. */
        return 0;
}

/* As the VM does, it takes the first that starts at the bci, or else the last before it. */
static uint32_t find_line(const struct method_line *lines, uint32_t n_lines, uint64_t bci)
{
        size_t low = BISECT(i, 0, n_lines, lines[i].bci < bci);

        if (low < n_lines && lines[low].bci == bci)
                return lines[low].line;
        return low > 0 ? lines[low - 1].line : 0;
}

struct java_frame method_frame(const struct method *method, uint64_t bci)
{
        return (struct java_frame){ method->function, bci < method->n_bytecodes
                                                              ? find_line(method->lines, method->n_lines, bci)
                                                              : 0 };
}

/* A class file has a character beyond 16 bits as two surrogates of three bytes each. */
static bool is_surrogate_pair(const uint8_t *bytes, size_t n_bytes)
{
        return n_bytes >= 6 && bytes[0] == 0xed && (bytes[1] & 0xf0) == 0xa0 && (bytes[2] & 0xc0) == 0x80 &&
               bytes[3] == 0xed && (bytes[4] & 0xf0) == 0xb0 && (bytes[5] & 0xc0) == 0x80;
}

/* 0 for a control character, and for what is no character. */
static size_t character_bytes(const uint8_t *bytes, size_t n_bytes)
{
        uint8_t first = bytes[0];
        size_t length = first < ' '    ? 0
                        : first < 0x7f ? 1
                        : first < 0xc2 ? 0
                        : first < 0xe0 ? 2
                        : first < 0xf0 ? 3
                                       : 0;

        if (length > n_bytes)
                return 0;
        for (size_t i = 1; i < length; i++)
                if ((bytes[i] & 0xc0) != 0x80)
                        return 0;
        return length;
}

static bool convert_to_utf8(const uint8_t *bytes, size_t n_bytes, char *ret)
{
        for (size_t i = 0, length; i < n_bytes; i += length) {
                const uint8_t *at = bytes + i;

                if (is_surrogate_pair(at, n_bytes - i)) {
                        uint32_t point =
                                0x10000 + ((at[1] & 0xfU) << 16 | (at[2] & 0x3fU) << 10 | (at[4] & 0xfU) << 6);

                        *ret++ = (char)(0xf0 | point >> 18);
                        *ret++ = (char)(0x80 | (point >> 12 & 0x3f));
                        *ret++ = (char)(0x80 | (point >> 6 & 0x3f));
                        *ret++ = (char)at[5];
                        length = 6;
                } else if ((length = character_bytes(at, n_bytes - i)) > 0)
                        ret = mempcpy(ret, at, length);
                else
                        return false;
        }
        *ret = '\0';
        return true;
}

/* Two printable characters make a length above the limit, so other text does not pass for a Symbol. */
static bool read_symbol(struct vm *vm, uint64_t symbol, char ret[static SYMBOL_MAX_BYTES])
{
        uint8_t bytes[SYMBOL_MAX_BYTES];
        uint64_t length = field_read(&vm->layout, vm->target, SYMBOL_LENGTH, symbol);

        return length > 0 && length < sizeof(bytes) &&
               target_read(vm->target, symbol + vm->layout.places[SYMBOL_BODY].at, bytes, length) == 0 &&
               convert_to_utf8(bytes, length, ret);
}

static uint64_t pool_symbol(struct vm *vm, const struct reading *reading, uint64_t index)
{
        const struct layout *layout = &vm->layout;
        uint64_t tags = field_get(layout, POOL_TAGS, reading->pool_bytes) + layout->places[BYTE_ARRAY_DATA].at;
        uint8_t tag;

        if (index >= field_get(layout, POOL_LENGTH, reading->pool_bytes) ||
            target_read(vm->target, tags + index, &tag, sizeof(tag)) < 0 || tag != CONSTANT_UTF8)
                return 0;
        /* JDK 8 keeps a mark in the lowest bit. */
        return target_word(vm->target, reading->pool + layout->places[POOL_SIZE].at + index * WORD_BYTES) &
               ~UINT64_C(1);
}

/* A class that an agent has redefined has a newer pool than its methods that are still running. */
static bool holder_points_back(struct vm *vm, const struct reading *reading)
{
        uint64_t pool = field_read(&vm->layout, vm->target, CLASS_POOL, reading->holder);

        return pool == reading->pool ||
               (pool != 0 && field_read(&vm->layout, vm->target, POOL_HOLDER, pool) == reading->holder);
}

static bool read_structures(struct vm *vm, uint64_t address, struct reading *reading)
{
        const struct layout *layout = &vm->layout;

        reading->const_method =
                address % WORD_BYTES == 0 ? field_read(layout, vm->target, METHOD_CONST, address) : 0;
        if (reading->const_method == 0 ||
            target_read(vm->target, reading->const_method, reading->const_bytes, layout->places[CONST_SIZE].at) < 0)
                return false;
        reading->pool = field_get(layout, CONST_POOL, reading->const_bytes);
        if (target_read(vm->target, reading->pool, reading->pool_bytes, layout->places[POOL_SIZE].at) < 0)
                return false;
        reading->holder = field_get(layout, POOL_HOLDER, reading->pool_bytes);
        return holder_points_back(vm, reading);
}

static bool read_names(struct vm *vm, struct reading *reading)
{
        const struct layout *layout = &vm->layout;
        uint64_t source = field_get(layout, POOL_SOURCE, reading->pool_bytes)
                                  ?: field_read(layout, vm->target, CLASS_SOURCE, reading->holder);

        reading->symbols[0] = field_read(layout, vm->target, CLASS_NAME, reading->holder);
        reading->symbols[1] = pool_symbol(vm, reading, field_get(layout, CONST_NAME, reading->const_bytes));
        reading->symbols[2] = source > 0 ? pool_symbol(vm, reading, source) : 0;
        return read_symbol(vm, reading->symbols[0], reading->class) &&
               read_symbol(vm, reading->symbols[1], reading->name) && !strpbrk(reading->class, ".;[") &&
               !strpbrk(reading->name, ".;[/") &&
               (source == 0 || read_symbol(vm, reading->symbols[2], reading->source));
}

/* The table follows the bytecodes. */
static int read_lines(struct vm *vm, const struct reading *reading, struct method_line *ret)
{
        const struct layout *layout = &vm->layout;
        uint64_t offset = layout->places[CONST_SIZE].at + field_get(layout, CONST_CODE_BYTES, reading->const_bytes);
        uint64_t n_bytes =
                saturating_sub(field_get(layout, CONST_WORDS, reading->const_bytes) * WORD_BYTES, offset);
        uint8_t bytes[LINE_TABLE_MAX_BYTES];
        struct compressed_stream stream = { bytes, MIN(n_bytes, sizeof(bytes)), layout->version };

        if (!(field_get(layout, CONST_FLAGS, reading->const_bytes) & HAS_LINE_TABLE))
                return 0;

        int r = target_read(vm->target, reading->const_method + offset, bytes, stream.n_bytes);
        return r < 0 ? r : (int)decode_lines(&stream, ret);
}

/* The VM makes the names of generated classes unique with an address or a count, which differ from run to run. */
static void cut_unique_suffix(char *class)
{
        static const char *const counted[] = { "$$Lambda$", "/GeneratedMethodAccessor",
                                               "/GeneratedConstructorAccessor",
                                               "/GeneratedSerializationConstructorAccessor" };
        char *address = strrchr(class, '+');

        if (address && startswith(address, "+0x"))
                *address = '\0';

        size_t length = strlen(class);
        while (length > 0 && isdigit((unsigned char)class[length - 1]))
                length--;
        for (size_t i = 0; i < ELEMENTSOF(counted); i++) {
                size_t n = strlen(counted[i]);

                if (length >= n && memcmp(class + length - n, counted[i], n) == 0)
                        class[length - (class[length - 1] == '$')] = '\0';
        }
}

static uint32_t add_function(struct vm *vm, struct reading *reading, uint32_t start_line)
{
        char name[2 * SYMBOL_MAX_BYTES], file[2 * SYMBOL_MAX_BYTES] = "";
        /* A generated class may have a whole path as its source. */
        const char *slash = strchr(reading->source, '/') ? NULL : strrchr(reading->class, '/');

        if (reading->source[0] != '\0')
                snprintf(file, sizeof(file), "%.*s%s", slash ? (int)(slash + 1 - reading->class) : 0,
                         reading->class, reading->source);
        cut_unique_suffix(reading->class);
        snprintf(name, sizeof(name), "%s.%s", reading->class, reading->name);
        for (char *at = name; (at = strchr(at, '/'));)
                *at = '.';
        return chain_function(vm->chain, name, file, start_line);
}

static uint64_t identify(const struct reading *reading)
{
        uint64_t hash = hash_bytes(reading->const_method, reading->symbols, sizeof(reading->symbols));

        hash = hash_text(hash, reading->class);
        return hash_text(hash, reading->name);
}

/* If an nmethod holds it, it is what that was compiled from, however new it is to us. */
static const struct method *read_method(struct vm *vm, uint64_t address, uint64_t alive_ns, bool is_held)
{
        const struct method *old = target_cache_find(vm->target, cache_key(CACHED_METHOD, address));
        struct method_line lines[LINE_TABLE_MAX_BYTES];
        struct reading reading = { 0 };

        int n_lines = read_structures(vm, address, &reading) && read_names(vm, &reading)
                              ? read_lines(vm, &reading, lines)
                              : -EFAULT;
        if (n_lines < 0)
                return NULL;

        struct method method = {
                .identity = identify(&reading),
                .alive_ns = alive_ns,
                .batch_ns = vm->history.batch_ns,
                .bytecodes = reading.const_method + vm->layout.places[CONST_SIZE].at,
                .pool_cache = field_get(&vm->layout, POOL_CACHE, reading.pool_bytes),
                .n_bytecodes = (uint32_t)field_get(&vm->layout, CONST_CODE_BYTES, reading.const_bytes),
                .function = FUNCTION_UNKNOWN,
                .n_lines = (uint32_t)n_lines,
        };
        method.since_ns = old && old->identity == method.identity ? old->since_ns : history_class_since_ns(vm);
        method.is_named = is_held || alive_ns >= method.since_ns;
        if (method.is_named)
                method.function = add_function(vm, &reading, find_line(lines, method.n_lines, 0));

        size_t lines_bytes = method.n_lines * sizeof(*lines);
        struct method *entry =
                target_cache_add(vm->target, cache_key(CACHED_METHOD, address), sizeof(method) + lines_bytes);
        if (entry) {
                *entry = method;
                memcpy(entry->lines, lines, lines_bytes);
        }
        return entry;
}

/* A class that has been unloaded may look as it did, until another gets its memory. So having read it after the
 * last unloading proves nothing for later batches. Having been in use after that does. */
const struct method *method_find_interpreted(struct vm *vm, uint64_t address)
{
        const struct history *history = &vm->history;
        const struct method *method = target_cache_find(vm->target, cache_key(CACHED_METHOD, address));

        if (method && vm->sample_ns < method->since_ns)
                return NULL;
        if (!method || !method->is_named ||
            (method->alive_ns < history->unloaded_ns && method->batch_ns != history->batch_ns))
                method = read_method(vm, address, vm->sample_ns, false);
        return method && vm->sample_ns >= method->since_ns ? method : NULL;
}

const struct method *method_find_compiled(struct vm *vm, uint64_t address, uint64_t since_ns)
{
        const struct method *method = target_cache_find(vm->target, cache_key(CACHED_METHOD, address));

        if (method && method->is_named && method->alive_ns >= vm->history.unloaded_ns)
                return method;
        return read_method(vm, address, since_ns <= vm->sample_ns ? vm->sample_ns : 0, true);
}
