/* Reads any bytes as a stored JIT file, as a perf-PID.map and as a jitdump. The names in the last two must not
 * depend on the pieces in which the daemon happened to copy them. The ELF file for perf must have no name but
 * the one that perfrec gives. */
#include "fuzz.h"
#include "jit-table.h"
#include "written-elf.h"
#include <perfrec/buffer.h>
#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/jit.h>

#define PROBED_BYTES 1024U

static struct jit_table *read_stored(const void *data, size_t n_bytes)
{
        _cleanup_close_ int fd = file_of(data, n_bytes);
        struct jit_table *table = NULL;

        require(jit_table_read(fd, &table) >= 0);
        return table;
}

static struct jit_table *read_in_pieces(enum jit_chunk_kind kind, const uint8_t *data, size_t n_bytes,
                                        size_t piece_bytes)
{
        _cleanup_(buffer_done) struct buffer stored = { 0 };

        for (size_t offset = 0; offset < n_bytes; offset += piece_bytes) {
                size_t size = MIN(piece_bytes, n_bytes - offset);
                struct jit_chunk chunk = { JIT_CHUNK_MAGIC, htole32(kind), htole64(offset), htole64(size), 0 };

                buffer_append(&stored, &chunk, sizeof(chunk));
                buffer_append(&stored, data + offset, size);
        }
        return read_stored(stored.data, stored.size);
}

static void require_same_name(const struct jit_table *a, const struct jit_table *b, uint64_t address)
{
        const uint64_t times_ns[] = { 0, address, TIME_NEVER - 1 };

        for (size_t i = 0; i < ELEMENTSOF(times_ns); i++) {
                const char *one = jit_table_find(a, address, times_ns[i]);
                const char *other = jit_table_find(b, address, times_ns[i]);

                require(one && other ? streq(one, other) : one == other);
        }
}

/* The addresses that a table knows are in its input, as words or as text. */
static void require_same_names(const struct jit_table *a, const struct jit_table *b, const uint8_t *data,
                               size_t n_bytes)
{
        char start[PROBED_BYTES + sizeof(uint64_t)] = { 0 };

        n_bytes = MIN(n_bytes, PROBED_BYTES);
        memcpy(start, data, n_bytes);
        for (size_t i = 0; i < n_bytes; i++) {
                uint64_t word;

                memcpy(&word, start + i, sizeof(word));
                if (i % sizeof(word) == 0)
                        require_same_name(a, b, word);
                if (i == 0 || start[i] == '\n')
                        require_same_name(a, b, strtoull(start + i, NULL, 16));
        }
}

struct instant {
        const struct jit_table *table;
        uint64_t time_ns;
};

static void require_name_of_symbol(const void *context, const Elf64_Sym *symbol, const char *name)
{
        const struct instant *at = context;
        uint64_t start = symbol->st_value % JIT_EPOCH_BASE(1);

        require(streq(name, jit_table_find(at->table, start, at->time_ns) ?: ""));
        require(streq(name, jit_table_find(at->table, start + symbol->st_size - 1, at->time_ns) ?: ""));
}

/* An ELF file for one instant is as exact as a look-up. */
static void require_same_names_in_elf(const struct jit_table *table, uint64_t time_ns)
{
        _cleanup_close_ int fd = file_of("", 0);
        const struct build_id id = jit_id_from_key(1);

        require(jit_table_write_elf(table, time_ns, time_ns + 1, &id, fd) >= 0);
        visit_written_symbols(fd, require_name_of_symbol, &(struct instant){ table, time_ns });
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t n_bytes)
{
        _cleanup_(jit_table_freep) struct jit_table *stored = read_stored(data, n_bytes);
        require_same_names(stored, stored, data, n_bytes);
        require_same_names_in_elf(stored, n_bytes);

        for (enum jit_chunk_kind kind = JIT_CHUNK_MAP; n_bytes > 0 && kind <= JIT_CHUNK_DUMP; kind++) {
                _cleanup_(jit_table_freep) struct jit_table *whole = read_in_pieces(kind, data, n_bytes, n_bytes);
                _cleanup_(jit_table_freep) struct jit_table *pieced =
                        read_in_pieces(kind, data, n_bytes, 1 + n_bytes / (2U + data[n_bytes - 1] % 16U));

                require_same_names(whole, pieced, data, n_bytes);
                require_same_names_in_elf(whole, TIME_NEVER - 1);
        }
        return 0;
}
