/* What ties a process's generated code to the copy of its perf-PID.map and jitdump in the symbol store.
 *
 * Each image of a process gets a random key, and the MMAP2 records of its anonymous code have the build-id that is
 * made of it. Under that id the store has the copy, which perfrec reads, and an ELF file of names for perf.
 *
 * An ELF file knows nothing of time, while a JIT puts new code where old code was. So an image's life is divided
 * into epochs, each with its own part of the file, and a mapping's offset says which part holds. */
#pragma once

#include <endian.h>
#include <perfrec/view.h>

/* The second half of the id: "perfrjit". Version 0.1.0 has it as a mapping's generation, and the key as its inode.
 */
#define JIT_MARK UINT64_C(0x70657266726a6974)
/* The path of the mappings. Behind any that perf takes for anonymous, it would only look in /tmp. */
#define JIT_NAME "[jit]"
/* Of what is stored for one image. */
#define JIT_MAX_BYTES (UINT64_C(64) << 20)

/* An address has the file offset of its epoch's base plus itself. */
#define JIT_EPOCH_SHIFT 56
#define JIT_EPOCH_BASE(epoch) ((uint64_t)(epoch) << JIT_EPOCH_SHIFT)
#define JIT_EPOCHS_MAX 64U
/* For a sample whose epoch is not known. It has no names. */
#define JIT_EPOCH_NONE JIT_EPOCHS_MAX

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

/* What a sink asks about the anonymous code of a task, as of the given time. */
struct jit_client {
        /* Gives the key, or 0 if there is none. */
        uint64_t (*follow)(void *context, const struct view *view, uint64_t time_ns);
        /* JIT_EPOCH_NONE unless the task is being followed. */
        uint32_t (*epoch)(void *context, const struct view *view, uint64_t time_ns);
        /* When the latest epoch of any task starts. Each starts at a whole second, and is known before then. */
        uint64_t (*latest_epoch_ns)(void *context);
        void *context;
};

#define JIT_CHUNK_MAGIC "JIT1"

enum jit_chunk_kind {
        JIT_CHUNK_MAP = 0,
        JIT_CHUNK_DUMP = 1,
        JIT_CHUNK_LIMIT = 2, /* has no bytes: nothing is known from its time on */
        JIT_CHUNK_EPOCH = 3, /* has no bytes: the epoch whose number is its offset starts at its time */
        JIT_CHUNK_SEEN = 4,  /* has no bytes: those of the next chunk were there at its time */
};

/* The stored file only grows, by chunks: this head, little-endian, and then bytes of the runtime's file. A chunk
 * that does not start where the last of its kind ended belongs to a file that was written anew. */
struct jit_chunk {
        char magic[4];
        uint32_t kind;
        uint64_t offset, n_bytes;
        uint64_t since_ns; /* the last time at which the bytes were not there yet; 0 if unknown */
};
