#include "runtimes/function-store.h"
#include "binaries/helper.h"
#include "store/symbols.h"
#include <perfrec/quantity.h>
#include <perfrec/random.h>
#include <sys/sendfile.h>

/* perfrec needs only the functions, so those are stored at once. The ELF file for perf is made from the start each
 * time. Unless someone waits for it, that is paid for by the table's growth or by a pause of a second for so many
 * bytes. */
#define ELF_BYTES_PER_S (8 * KIB)
#define ELF_PAUSE_MAX_NS NS_PER_MINUTE
/* The entry may have left the store. */
#define CHECK_EVERY_NS (10 * NS_PER_S)

struct function_store {
        const struct runtimes_setup *setup;
        struct build_id id;
        int fd;
        struct binary *binaries[RUNTIME_KINDS];
        atomic_int *error;
        atomic_uint references;                  /* the owner's, and one for each job that is queued or running */
        _Atomic(uint64_t) n_bytes;               /* that are whole entries */
        _Atomic(uint64_t) named_bytes, named_ns; /* when the ELF file was last made */
        atomic_bool is_closed;
        struct job append_job, elf_job; /* never side by side */

        /* The owner's. */
        uint32_t n_functions;
        uint64_t checked_ns;
};

static void function_store_unref(struct function_store *functions)
{
        if (--functions->references > 0)
                return;
        for (size_t i = 0; i < RUNTIME_KINDS; i++)
                binary_unref(functions->binaries[i]);
        closep(&functions->fd);
        free(functions);
}
DEFINE_CLEANUP(struct function_store *, function_store_unref)

static void submit(struct function_store *functions, struct job *job, uint64_t due_ns)
{
        functions->references++;
        if (!pool_submit(functions->setup->pool, job, due_ns, clock_now_ns()))
                functions->references--;
}

static struct symbol_write write_of(const struct function_store *functions, enum symbol_file file, int fd,
                                    uint64_t n_bytes)
{
        return (struct symbol_write){ .id = functions->id,
                                      .file = file,
                                      .source = symbol_source_make(0, 0, "the functions of runtimes"),
                                      .fd = fd,
                                      .n_bytes = n_bytes,
                                      .overwrites = true };
}

static int append(struct function_store *functions, uint64_t n_bytes)
{
        struct store *store = functions->setup->store;
        struct stored_symbols stored;

        int r = store_want_symbols(store, &functions->id,
                                   functions->is_closed ? HOLD_FOR_OPEN_FILES : HOLD_FOR_PROCESS, &stored);
        if (r < 0 || stored.jit_bytes >= n_bytes)
                return r;
        if (stored.jit_bytes == 0)
                functions->named_bytes = 0;

        _cleanup_close_ int fd = memfd_create("new-functions", MFD_CLOEXEC);
        struct symbol_write write = write_of(functions, SYMBOL_FILE_JIT, fd, n_bytes - stored.jit_bytes);
        write.jit_offset = stored.jit_bytes;
        if (fd < 0 || sendfile(fd, functions->fd, &(off_t){ (off_t)stored.jit_bytes }, (size_t)write.n_bytes) < 0)
                return -errno;
        return store_write_symbols(store, &write);
}

static int make_elf(struct function_store *functions)
{
        _cleanup_(mapped_file_done) struct mapped_file table = MAPPED_FILE_NONE;
        _cleanup_close_ int symbols_fd = store_open_symbols(functions->setup->store);
        _cleanup_close_ int fd = memfd_create("function-names", MFD_CLOEXEC);
        struct helper_call call = { { .kind = ELF_REQUEST_FUNCTION_NAMES, .output_id = functions->id },
                                    .input = &table,
                                    .output_fd = fd };
        struct stat status;

        int r = fd < 0 ? -errno
                       : mapped_file_from_fd(symbol_store_open(symbols_fd, &functions->id, SYMBOL_FILE_JIT),
                                             &table);
        if (r >= 0)
                r = helpers_ask(binaries_helpers(functions->setup->binaries), call, NULL);
        if (r < 0 || fstat(fd, &status) < 0)
                return r < 0 ? r : -errno;

        struct symbol_write write = write_of(functions, SYMBOL_FILE_NAMES, fd, (uint64_t)status.st_size);
        return store_write_symbols(functions->setup->store, &write);
}

static void run_append(struct job *job)
{
        _cleanup_(function_store_unrefp) struct function_store *functions =
                JOB_OWNER(job, struct function_store, append_job);

        int r = append(functions, functions->n_bytes);
        if (r < 0 || functions->named_bytes == functions->n_bytes)
                *functions->error = r;
}

static void run_elf(struct job *job)
{
        _cleanup_(function_store_unrefp) struct function_store *functions =
                JOB_OWNER(job, struct function_store, elf_job);
        uint64_t n_bytes = functions->n_bytes;

        int r = n_bytes > 0 ? append(functions, n_bytes) : 0;
        if (r >= 0 && n_bytes > functions->named_bytes)
                r = make_elf(functions);
        if (r >= 0)
                functions->named_bytes = n_bytes;
        functions->named_ns = clock_now_ns();
        *functions->error = r;
}

int function_store_new(const struct runtimes_setup *setup, atomic_int *error, struct function_store **ret)
{
        _cleanup_(function_store_unrefp) struct function_store *functions = malloc(sizeof(*functions));
        if (!functions)
                return -ENOMEM;

        struct job job = { .key = (uintptr_t)functions, .priority = JOB_NORMAL, .is_large = true };
        *functions = (struct function_store){ .setup = setup,
                                              .id = function_table_id(random_u64()),
                                              .fd = memfd_create("functions", MFD_CLOEXEC),
                                              .error = error,
                                              .references = 1,
                                              .append_job = job,
                                              .elf_job = job };
        if (functions->fd < 0)
                return -errno;
        functions->append_job.run = run_append;
        functions->elf_job.run = run_elf;

        for (enum runtime_kind runtime = RUNTIME_NONE + 1; runtime < RUNTIME_KINDS; runtime++) {
                functions->binaries[runtime] = binary_from_user_path(runtime_names[runtime].mapping_path, 0);
                if (!functions->binaries[runtime])
                        return -ENOMEM;
                binary_settle(functions->binaries[runtime], &functions->id);
        }
        *ret = TAKE_PTR(functions);
        return 0;
}

void function_store_close(struct function_store *functions)
{
        if (!functions)
                return;
        functions->is_closed = true;
        submit(functions, &functions->elf_job, 0);
        function_store_unref(functions);
}

int function_store_fd(const struct function_store *functions)
{
        return functions->fd;
}

struct binary *function_store_binary(const struct function_store *functions, enum runtime_kind runtime)
{
        return functions->binaries[runtime];
}

bool function_store_update(struct function_store *functions, uint32_t n_functions, uint64_t n_bytes)
{
        uint64_t now_ns = clock_now_ns(), named_bytes = functions->named_bytes;
        bool has_new = n_functions > functions->n_functions;

        functions->n_bytes = n_bytes;
        if (n_bytes > 0 && (has_new || now_ns >= functions->checked_ns + CHECK_EVERY_NS)) {
                functions->n_functions = n_functions;
                functions->checked_ns = now_ns;
                submit(functions, &functions->append_job, 0);
        }
        if (n_bytes > named_bytes) {
                bool has_grown = n_bytes >= named_bytes + named_bytes / 2 && *functions->error == 0;
                uint64_t pause_ns = MIN(n_bytes * NS_PER_S / ELF_BYTES_PER_S, ELF_PAUSE_MAX_NS);

                submit(functions, &functions->elf_job, has_grown ? 0 : functions->named_ns + pause_ns);
        }
        return has_new;
}
