#include <perfrec/jit.h>
#include <perfrec/mapping.h>
#include <perfrec/record.h>

static struct binary *allocate(enum binary_kind kind, const char *path, size_t path_length, uint64_t seen_ns)
{
        struct binary *binary = calloc(1, sizeof(*binary) + path_length + 1);
        if (!binary)
                return NULL;

        atomic_init(&binary->references, 1);
        atomic_init(&binary->state, kind == BINARY_FILE ? BINARY_PENDING : BINARY_UNIDENTIFIED);
        binary->kind = kind;
        binary->seen_ns = seen_ns;
        memcpy(binary->path, path, path_length);
        return binary;
}

struct binary *binary_new(enum binary_kind kind, const char *path, uint64_t seen_ns)
{
        return allocate(kind, path, strlen(path), seen_ns);
}

/* Readers look for a JIT's symbols behind these names, and never for a file. */
static bool is_anonymous(const char *path)
{
        if (path[0] == '[')
                return !streq(path, VDSO_NAME);
        return streq(path, "//anon") || streq(path, "/dev/zero (deleted)") || streq(path, "/dev/zero") ||
               streq(path, "/anon_hugepage (deleted)") || startswith(path, "/SYSV");
}

/* .NET and Erlang map their generated code twice, so that no page is both writable and executable. */
static bool is_double_mapped(const char *path)
{
        return streq(path, "/memfd:doublemapper (deleted)") || streq(path, "/memfd:vmem (deleted)");
}

struct binary *binary_from_user_path(const char *path, uint64_t seen_ns)
{
        if (!path[0] || startswith(path, "[anon") || streq(path, JIT_NAME) || is_double_mapped(path))
                path = "//anon";
        if (is_anonymous(path))
                return binary_new(BINARY_ANONYMOUS, path, seen_ns);

        const char *deleted = endswith(path, " (deleted)");
        return allocate(BINARY_FILE, path, deleted ? (size_t)(deleted - path) : strlen(path), seen_ns);
}

struct binary *binary_new_moved(const struct mapping *anonymous, const struct mapping *piece)
{
        const struct binary *plain = anonymous->binary;
        _cleanup_free_ struct binary *binary = binary_new(BINARY_ANONYMOUS, plain->path, plain->seen_ns);

        if (!binary || !(binary->moved = malloc(sizeof(*binary->moved))))
                return NULL;

        *binary->moved = (struct moved_text){ .start = anonymous->start, .end = anonymous->end, .piece = *piece };
        binary_ref(piece->binary);
        atomic_init(&binary->state, BINARY_PENDING);
        binary->device = plain->device;
        binary->inode = plain->inode;
        binary->from_proc = plain->from_proc;
        return TAKE_PTR(binary);
}

void binary_settle(struct binary *binary, const struct build_id *id)
{
        bool identified = id && id->size > 0;

        if (identified)
                binary->id = *id;
        /* Pairs with binary_state(): whoever sees "identified" also sees the id. */
        atomic_store_explicit(&binary->state, identified ? BINARY_IDENTIFIED : BINARY_UNIDENTIFIED,
                              memory_order_release);
}

struct binary *binary_ref(struct binary *binary)
{
        atomic_fetch_add_explicit(&binary->references, 1, memory_order_relaxed);
        return binary;
}

void binary_unref(struct binary *binary)
{
        while (binary && atomic_fetch_sub_explicit(&binary->references, 1, memory_order_acq_rel) == 1) {
                struct binary *file = binary->moved ? binary->moved->piece.binary : NULL;

                free(binary->moved);
                free(binary);
                binary = file;
        }
}
