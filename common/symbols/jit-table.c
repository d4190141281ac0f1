/* Reads the stored copy of a JIT's files. */
#include "jit-code.h"

#include <byteswap.h>
#include <ctype.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/symbol-name.h>
#include <sys/stat.h>

/* Real lines are longer than a code is, so only a crafted file meets this limit before that of its size. */
#define CODES_MAX (JIT_MAX_BYTES / sizeof(struct jit_code))

#define DUMP_MAGIC 0x4a695444U
#define DUMP_HAS_CPU_CLOCK 1U

/* The types of a jitdump's records, and where their fields and those of its header lie. */
enum {
        DUMP_LOAD = 0,
        DUMP_MOVE = 1
};
enum {
        HEADER_SIZE = 8,
        HEADER_FLAGS = 32,
        HEADER_END = 40
};
enum {
        RECORD_SIZE = 4,
        RECORD_TIME = 8,
        RECORD_END = 16
};
enum {
        LOAD_START = 32,
        LOAD_SIZE = 40,
        LOAD_INDEX = 48,
        LOAD_NAME = 56
};
enum {
        MOVE_FROM = 32,
        MOVE_TO = 40,
        MOVE_SIZE = 48,
        MOVE_INDEX = 56,
        MOVE_END = 64
};

/* One of the runtime's files, on its way through the chunks. */
struct stream {
        struct buffer unread;
        uint64_t next_offset;
        uint64_t since_ns, until_ns; /* of the last chunk */
        uint64_t earlier_ns;         /* if the file was written anew: when the one before was */
        size_t first_code;           /* of this file */
        bool has_header, swapped, has_cpu_clock, damaged;
        struct u64map names_by_index;
};

static void stream_done(struct stream *stream)
{
        buffer_done(&stream->unread);
        u64map_done(&stream->names_by_index);
        *stream = (struct stream){ 0 };
}

static uint32_t add_name(struct jit_table *table, const char *text, size_t limit_bytes)
{
        uint32_t name = (uint32_t)table->names.size;

        if (limit_bytes == 0 || !*text)
                return NO_NAME;
        buffer_append(&table->names, text, strnlen(text, MIN(limit_bytes, SYMBOL_NAME_MAX_BYTES - 1)));
        buffer_append_zeroes(&table->names, 1);
        return name;
}

static int add_code(struct jit_table *table, struct jit_code code, uint64_t start, uint64_t n_bytes)
{
        if (table->codes.count >= CODES_MAX) {
                table->known_until_ns = MIN(table->known_until_ns, code.since_ns);
                return 0;
        }

        code.start = start;
        code.end = saturating_add(start, n_bytes);
        code.stale_ns = TIME_NEVER;
        code.order = table->codes.count & INT32_MAX;
        return array_append(&table->codes, code);
}

static bool take_hex(char **text, uint64_t *ret)
{
        *text += strspn(*text, " \t");
        if (!isxdigit((unsigned char)**text))
                return false;
        *ret = strtoull(*text, text, 16);
        return isblank((unsigned char)**text);
}

/* These two return how many bytes they took, which is 0 until a whole line or record is there. */
static ssize_t take_map_line(struct jit_table *table, const struct stream *stream, char *line, size_t n_bytes)
{
        char *end = memchr(line, '\n', n_bytes), *text = line;
        uint64_t start, size;

        if (!end)
                return 0;
        *end = '\0';
        if (take_hex(&text, &start) && take_hex(&text, &size)) {
                text += strspn(text, " \t");

                size_t length = strcspn(text, "\r");
                struct jit_code code = { .since_ns = stream->since_ns,
                                         .until_ns = stream->until_ns,
                                         .name = add_name(table, text, length) };
                if (length > 0 && add_code(table, code, start, size) < 0)
                        return -ENOMEM;
        }
        return end + 1 - line;
}

static uint32_t u32_at(const struct stream *stream, const char *bytes)
{
        uint32_t value;

        memcpy(&value, bytes, sizeof(value));
        return stream->swapped ? bswap_32(value) : value;
}

static uint64_t u64_at(const struct stream *stream, const char *bytes)
{
        uint64_t value;

        memcpy(&value, bytes, sizeof(value));
        return stream->swapped ? bswap_64(value) : value;
}

static int apply_dump_record(struct jit_table *table, struct stream *stream, const char *record, size_t n_bytes)
{
        uint32_t type = u32_at(stream, record);
        struct jit_code code = {
                .since_ns = stream->has_cpu_clock ? stream->since_ns : u64_at(stream, record + RECORD_TIME),
                .until_ns = stream->has_cpu_clock ? stream->until_ns : u64_at(stream, record + RECORD_TIME),
                .exact = !stream->has_cpu_clock,
                .name = NO_NAME,
        };

        if (type == DUMP_LOAD && n_bytes > LOAD_NAME) {
                code.name = add_name(table, record + LOAD_NAME, n_bytes - LOAD_NAME);
                if (u64map_put(&stream->names_by_index, u64_at(stream, record + LOAD_INDEX), code.name) < 0)
                        return -ENOMEM;
                return add_code(table, code, u64_at(stream, record + LOAD_START),
                                u64_at(stream, record + LOAD_SIZE));
        }
        if (type != DUMP_MOVE || n_bytes < MOVE_END)
                return 0;

        uint64_t size = u64_at(stream, record + MOVE_SIZE);
        if (add_code(table, code, u64_at(stream, record + MOVE_FROM), size) < 0)
                return -ENOMEM;
        code.name = (uint32_t)u64map_get(&stream->names_by_index, u64_at(stream, record + MOVE_INDEX));
        return add_code(table, code, u64_at(stream, record + MOVE_TO), size);
}

static ssize_t take_dump_record(struct jit_table *table, struct stream *stream, const char *record, size_t n_bytes)
{
        size_t least_bytes = stream->has_header ? RECORD_END : HEADER_END;

        if (n_bytes < least_bytes)
                return 0;
        if (!stream->has_header) {
                stream->swapped ^= u32_at(stream, record) != DUMP_MAGIC;
                stream->damaged |= u32_at(stream, record) != DUMP_MAGIC;
                stream->has_cpu_clock = u64_at(stream, record + HEADER_FLAGS) & DUMP_HAS_CPU_CLOCK;
        }

        size_t size = u32_at(stream, record + (stream->has_header ? (int)RECORD_SIZE : (int)HEADER_SIZE));
        stream->damaged |= size < least_bytes;
        if (stream->damaged || size > n_bytes)
                return 0;

        int r = stream->has_header ? apply_dump_record(table, stream, record, size) : 0;
        stream->has_header = true;
        return r < 0 ? r : (ssize_t)size;
}

/* A JVM writes a whole map each time. What differs from the last one has changed at any time between the two. */
static void begin_anew(struct jit_table *table, struct stream *stream, const struct jit_chunk *chunk,
                       uint64_t seen_ns)
{
        bool is_map = chunk->kind == JIT_CHUNK_MAP && seen_ns > 0;
        uint64_t earlier_ns = is_map ? stream->until_ns : 0;

        for (size_t i = stream->first_code; is_map && i < table->codes.count; i++)
                if (!table->codes.items[i].exact)
                        table->codes.items[i].stale_ns = seen_ns;
        stream_done(stream);
        stream->earlier_ns = earlier_ns;
        stream->first_code = table->codes.count;
}

/* Version 0.1.0 did not say when a chunk was seen, which is then 0. */
static int take_chunk(struct jit_table *table, struct stream *stream, const struct jit_chunk *chunk,
                      uint64_t seen_ns, int fd, uint64_t position)
{
        struct buffer *unread = &stream->unread;

        if (chunk->offset != stream->next_offset)
                begin_anew(table, stream, chunk, seen_ns);
        stream->next_offset = chunk->offset + chunk->n_bytes;
        stream->since_ns = stream->earlier_ns ?: chunk->since_ns;
        stream->until_ns = MAX(chunk->since_ns, seen_ns);

        char *fresh = buffer_reserve(unread, chunk->n_bytes);
        int r = fresh ? file_pread_all(fd, fresh, chunk->n_bytes, position) : -ENOMEM;
        if (r < 0)
                return r;
        unread->size += chunk->n_bytes;
        if (chunk->kind == JIT_CHUNK_MAP && !memchr(fresh, '\n', chunk->n_bytes))
                return 0;

        for (size_t done = 0;;) {
                char *rest = (char *)unread->data + done;
                ssize_t taken = chunk->kind == JIT_CHUNK_MAP
                                        ? take_map_line(table, stream, rest, unread->size - done)
                                        : take_dump_record(table, stream, rest, unread->size - done);
                if (taken <= 0) {
                        unread->size -= done;
                        if (done > 0)
                                memmove(unread->data, rest, unread->size);
                        return (int)taken;
                }
                done += (size_t)taken;
        }
}

static int take_chunks(struct jit_table *table, int fd, uint64_t size)
{
        _cleanup_(stream_done) struct stream map = { 0 }, dump = { 0 };
        struct jit_chunk chunk;
        uint64_t seen_ns = 0;

        for (uint64_t position = 0; size - position >= sizeof(chunk); position += chunk.n_bytes) {
                int r = file_pread_all(fd, &chunk, sizeof(chunk), position);
                if (r < 0)
                        return r;

                position += sizeof(chunk);
                chunk.kind = le32toh(chunk.kind);
                chunk.offset = le64toh(chunk.offset);
                chunk.n_bytes = le64toh(chunk.n_bytes);
                chunk.since_ns = le64toh(chunk.since_ns);
                if (memcmp(chunk.magic, JIT_CHUNK_MAGIC, sizeof(chunk.magic)) != 0 ||
                    chunk.n_bytes > size - position)
                        break;

                if (chunk.kind == JIT_CHUNK_LIMIT)
                        table->known_until_ns = MIN(table->known_until_ns, chunk.since_ns);
                else if (chunk.kind == JIT_CHUNK_EPOCH && chunk.offset == table->n_epochs &&
                         chunk.offset < JIT_EPOCHS_MAX)
                        table->epoch_starts_ns[table->n_epochs++] = chunk.since_ns;
                else if (chunk.kind <= JIT_CHUNK_DUMP && chunk.n_bytes > 0)
                        r = take_chunk(table, chunk.kind == JIT_CHUNK_MAP ? &map : &dump, &chunk, seen_ns, fd,
                                       position);
                if (r < 0)
                        return r;
                seen_ns = chunk.kind == JIT_CHUNK_SEEN ? chunk.since_ns : 0;
        }
        return buffer_status(&table->names);
}

static int compare_starts(const void *a, const void *b)
{
        const struct jit_code *x = a, *y = b;

        return (x->start > y->start) - (x->start < y->start);
}

void jit_codes_sort(struct jit_codes *codes)
{
        array_sort(codes, compare_starts);
}

/* NOLINTNEXTLINE(misc-no-recursion): it halves the range */
static uint64_t index_codes(struct jit_code *codes, size_t count)
{
        if (count == 0)
                return 0;

        struct jit_code *root = &codes[count / 2];
        uint64_t lower_end = index_codes(codes, count / 2), higher_end = index_codes(root + 1, (count - 1) / 2);
        root->subtree_end = MAX(root->end, MAX(lower_end, higher_end));
        return root->subtree_end;
}

int jit_table_read(int fd, struct jit_table **ret)
{
        struct stat status;

        _cleanup_(jit_table_freep) struct jit_table *table = calloc(1, sizeof(*table));
        if (!table)
                return -ENOMEM;
        if (fstat(fd, &status) < 0)
                return -errno;

        table->known_until_ns = TIME_NEVER;
        buffer_append_zeroes(&table->names, 1);
        int r = take_chunks(table, fd, MIN((uint64_t)status.st_size, JIT_MAX_BYTES));
        if (r < 0)
                return r;

        table->n_epochs = MAX(table->n_epochs, 1U);
        jit_codes_sort(&table->codes);
        index_codes(table->codes.items, table->codes.count);
        *ret = TAKE_PTR(table);
        return 0;
}

void jit_table_free(struct jit_table *table)
{
        if (!table)
                return;
        array_done(&table->codes);
        array_done(&table->sampled);
        u64map_done(&table->sampled_keys);
        buffer_done(&table->names);
        free(table);
}

size_t jit_table_bytes(const struct jit_table *table)
{
        return sizeof(*table) + table->codes.capacity * sizeof(struct jit_code) + table->names.capacity;
}
