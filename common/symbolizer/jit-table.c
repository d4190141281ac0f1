#include "jit-table.h"

#include <byteswap.h>
#include <ctype.h>
#include <perfrec/buffer.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/jit.h>
#include <sys/stat.h>

#define NAME_MAX_BYTES 4096U
#define NO_NAME UINT32_MAX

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

struct code {
        uint64_t start, end, since_ns;
        uint64_t subtree_end; /* the sorted array is a search tree, with each range's middle as its root */
        uint32_t name, order;
        bool exact; /* the runtime itself told the time */
};

struct jit_table {
        ARRAY(struct code) codes;
        struct buffer names;
        uint64_t known_until_ns;
};

/* One of the runtime's files, on its way through the chunks. */
struct stream {
        struct buffer unread;
        uint64_t next_offset, since_ns;
        bool has_header, swapped, has_cpu_clock, damaged;
        struct u64map names_by_index; /* each plus one */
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

        buffer_append(&table->names, text, strnlen(text, MIN(limit_bytes, NAME_MAX_BYTES)));
        buffer_append_zeroes(&table->names, 1);
        return name;
}

static int add_code(struct jit_table *table, struct code code, uint64_t start, uint64_t n_bytes)
{
        code.start = start;
        code.end = saturating_add(start, n_bytes);
        code.order = (uint32_t)table->codes.count;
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
                struct code code = { .since_ns = stream->since_ns, .name = add_name(table, text, length) };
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
        struct code code = {
                .since_ns = stream->has_cpu_clock ? stream->since_ns : u64_at(stream, record + RECORD_TIME),
                .exact = !stream->has_cpu_clock,
                .name = NO_NAME,
        };

        if (type == DUMP_LOAD && n_bytes > LOAD_NAME) {
                code.name = add_name(table, record + LOAD_NAME, n_bytes - LOAD_NAME);
                if (u64map_put(&stream->names_by_index, u64_at(stream, record + LOAD_INDEX),
                               code.name + UINT64_C(1)) < 0)
                        return -ENOMEM;
                return add_code(table, code, u64_at(stream, record + LOAD_START),
                                u64_at(stream, record + LOAD_SIZE));
        }
        if (type != DUMP_MOVE || n_bytes < MOVE_END)
                return 0;

        uint64_t size = u64_at(stream, record + MOVE_SIZE);
        if (add_code(table, code, u64_at(stream, record + MOVE_FROM), size) < 0)
                return -ENOMEM;
        code.name = (uint32_t)(u64map_get(&stream->names_by_index, u64_at(stream, record + MOVE_INDEX)) - 1);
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

static int take_chunk(struct jit_table *table, struct stream *stream, const struct jit_chunk *chunk, int fd,
                      uint64_t position)
{
        struct buffer *unread = &stream->unread;

        if (chunk->offset != stream->next_offset)
                stream_done(stream);
        stream->next_offset = chunk->offset + chunk->n_bytes;
        stream->since_ns = chunk->since_ns;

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
                        table->known_until_ns = chunk.since_ns;
                else if (chunk.kind <= JIT_CHUNK_DUMP && chunk.n_bytes > 0)
                        r = take_chunk(table, chunk.kind == JIT_CHUNK_MAP ? &map : &dump, &chunk, fd, position);
                if (r < 0)
                        return r;
        }
        return buffer_status(&table->names);
}

static int compare_starts(const void *a, const void *b)
{
        const struct code *x = a, *y = b;

        return (x->start > y->start) - (x->start < y->start);
}

/* NOLINTNEXTLINE(misc-no-recursion): it halves the range */
static uint64_t index_codes(struct code *codes, size_t count)
{
        if (count == 0)
                return 0;

        struct code *root = &codes[count / 2];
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
        int r = take_chunks(table, fd, MIN((uint64_t)status.st_size, JIT_MAX_BYTES));
        if (r < 0)
                return r;

        array_sort(&table->codes, compare_starts);
        index_codes(table->codes.items, table->codes.count);
        *ret = TAKE_PTR(table);
        return 0;
}

void jit_table_free(struct jit_table *table)
{
        if (!table)
                return;
        array_done(&table->codes);
        buffer_done(&table->names);
        free(table);
}

size_t jit_table_bytes(const struct jit_table *table)
{
        return sizeof(*table) + table->codes.capacity * sizeof(struct code) + table->names.capacity;
}

/* A jitdump goes before a map, and the latest word before the time goes before the first after it, which only
 * counts in a map: a JVM writes its map long after the code has run. */
static bool is_better(const struct code *code, const struct code *best, uint64_t time_ns)
{
        bool earlier = code->since_ns <= time_ns;

        if (code->exact && !earlier)
                return false;
        if (!best || code->exact != best->exact)
                return !best || code->exact;
        if (code->since_ns == best->since_ns)
                return code->order > best->order;
        if (earlier != (best->since_ns <= time_ns))
                return earlier;
        return earlier == (code->since_ns > best->since_ns);
}

/* NOLINTNEXTLINE(misc-no-recursion): it halves the range */
static void search(const struct code *codes, size_t count, uint64_t address, uint64_t time_ns,
                   const struct code **best)
{
        if (count == 0 || codes[count / 2].subtree_end <= address)
                return;

        const struct code *root = &codes[count / 2];
        search(codes, count / 2, address, time_ns, best);
        if (root->start > address)
                return;
        if (address < root->end && is_better(root, *best, time_ns))
                *best = root;
        search(root + 1, (count - 1) / 2, address, time_ns, best);
}

const char *jit_table_find(const struct jit_table *table, uint64_t address, uint64_t time_ns)
{
        const struct code *best = NULL;

        if (time_ns < table->known_until_ns)
                search(table->codes.items, table->codes.count, address, time_ns, &best);
        return best && best->name != NO_NAME ? (const char *)table->names.data + best->name : NULL;
}
