/* What ties a process's generated code to the copy of its perf-PID.map and jitdump in the symbol store.
 *
 * Each image of a process gets a random key. An MMAP2 record of anonymous code has it in place of the inode, where
 * other readers make nothing of it, and the BUILD_ID section has the id that is made of it. */
#pragma once

#include <endian.h>
#include <perfrec/view.h>

/* The generation of an MMAP2 record whose inode is a key, and the second half of the id: "perfrjit". */
#define JIT_MARK UINT64_C(0x70657266726a6974)
/* The path under which the BUILD_ID section lists the id. */
#define JIT_NAME "[jit]"
/* Of what is stored for one image. */
#define JIT_MAX_BYTES (UINT64_C(64) << 20)

static inline struct build_id jit_id_from_key(uint64_t key)
{
        const uint64_t halves[] = { htobe64(key), htobe64(JIT_MARK) };

        return build_id_make(halves, sizeof(halves));
}

static inline uint64_t jit_id_to_key(const struct build_id *id)
{
        uint64_t key;

        memcpy(&key, id->bytes, sizeof(key));
        return be64toh(key);
}

static inline bool build_id_is_jit(const struct build_id *id)
{
        struct build_id remade = jit_id_from_key(jit_id_to_key(id));

        return memcmp(id, &remade, sizeof(remade)) == 0;
}

/* How a sink gets the key for the anonymous code of a task, as of the given time. 0 is none. */
struct jit_client {
        uint64_t (*follow)(void *context, const struct view *view, uint64_t time_ns);
        void *context;
};

#define JIT_CHUNK_MAGIC "JIT1"

enum jit_chunk_kind {
        JIT_CHUNK_MAP = 0,
        JIT_CHUNK_DUMP = 1,
        JIT_CHUNK_LIMIT = 2, /* has no bytes: nothing is known from its time on */
};

/* The stored file only grows, by chunks: this head, little-endian, and then bytes of the runtime's file. A chunk
 * that does not start where the last of its kind ended belongs to a file that was written anew. */
struct jit_chunk {
        char magic[4];
        uint32_t kind;
        uint64_t offset, n_bytes;
        uint64_t since_ns; /* the last time at which the bytes were not there yet; 0 if unknown */
};
