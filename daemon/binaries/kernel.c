#include "binaries/kernel.h"
#include "binaries/table.h"
#include "proc/scan-kernel.h"
#include <link.h>
#include <perfrec/kernel-symbols.h>
#include <sys/auxv.h>

#define VDSO_MAX_BYTES (1U << 20)

/* A start has more urgent things to do, and modules come in bursts. */
#define DELAY_NS (250 * NS_PER_MS)
/* For what was deleted by hand, and for what could not be stored. */
#define RECHECK_NS (10 * NS_PER_MINUTE)
#define RETRY_NS NS_PER_MINUTE

struct kernel_symbols {
        struct binaries *binaries;
        atomic_bool is_asked;
        atomic_int error; /* of the last attempt */

        struct job job;
        uint64_t modules_fingerprint, recheck_ns;
};

struct build_id binaries_identify_kernel_code(void *context, const struct binary *binary)
{
        struct binaries *binaries = context;

        if (binary->kind != BINARY_MODULE)
                return binary->kind == BINARY_KERNEL ? binaries->kernel_id : (struct build_id){ 0 };
        return helpers_identify_notes(&binaries->helpers,
                                      PATH_FORMAT("/sys/module/%.*s/notes/.note.gnu.build-id",
                                                  (int)strlen(binary->path) - 2, binary->path + 1));
}

static bool is_missing(const struct kernel_symbols *kernel, const struct build_id *id, enum symbol_file file)
{
        struct stored_symbols stored = { 0 };

        return id->size > 0 && (store_want_symbols(kernel->binaries->setup.store, id, HOLD_FOR_GOOD, &stored) < 0 ||
                                !stored.has[file]);
}

static int put(const struct kernel_symbols *kernel, const struct build_id *id, enum symbol_file file,
               const void *data, size_t n_bytes)
{
        _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);

        int r = fd < 0 ? -errno : file_pwrite_all(fd, data, n_bytes, 0);
        return r < 0 ? r
                     : store_write_symbols(
                               kernel->binaries->setup.store,
                               &(struct symbol_write){ .id = *id, .file = file, .fd = fd, .n_bytes = n_bytes });
}

/* Through the helper, which names the functions that the image does not export. */
static int copy_vdso(const struct kernel_symbols *kernel)
{
        const ElfW(Ehdr) *image = u64map_pointer(getauxval(AT_SYSINFO_EHDR));
        const struct build_id *id = &kernel->binaries->vdso_id;
        struct stat status;

        if (!image || !is_missing(kernel, id, SYMBOL_FILE_VDSO))
                return 0;

        _cleanup_(mapped_file_done) struct mapped_file file = { .path_fd = memfd_create("vdso", MFD_CLOEXEC),
                                                                .root_fd = -1 };
        _cleanup_close_ int fd = memfd_create("symbols", MFD_CLOEXEC);
        struct helper_call call = { { .kind = ELF_REQUEST_COPY, .id = *id, .max_bytes = VDSO_MAX_BYTES },
                                    .input = &file,
                                    .output_fd = fd };

        if (file.path_fd < 0 || fd < 0)
                return -errno;
        /* The section headers come last. */
        int r = file_pwrite_all(file.path_fd, image, image->e_shoff + (size_t)image->e_shnum * image->e_shentsize,
                                0)
                        ?: helpers_ask(&kernel->binaries->helpers, call, NULL);
        if (r < 0)
                return r;
        if (fstat(fd, &status) < 0)
                return -errno;
        return store_write_symbols(
                kernel->binaries->setup.store,
                &(struct symbol_write){
                        .id = *id, .file = SYMBOL_FILE_VDSO, .fd = fd, .n_bytes = (uint64_t)status.st_size });
}

/* Settles the binaries whose symbols are missing, and counts them. */
static size_t find_missing(const struct kernel_symbols *kernel, const struct snapshot *snapshot)
{
        size_t count = 0;

        ARRAY_FOREACH(mapping, &snapshot->mappings) {
                struct build_id id = binaries_identify_kernel_code(kernel->binaries, mapping->binary);

                if (is_missing(kernel, &id, SYMBOL_FILE_KALLSYMS)) {
                        binary_settle(mapping->binary, &id);
                        count++;
                }
        }
        return count;
}

static int copy_kallsyms(const struct kernel_symbols *kernel, int root_fd)
{
        _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, 0);
        _cleanup_(buffer_done) struct buffer kallsyms = { 0 }, stored = { 0 };

        int r = snapshot ? scan_kernel(&(struct kernel_scan){ .root_fd = root_fd, .quick = true }, snapshot)
                         : -ENOMEM;
        if (r < 0 || find_missing(kernel, snapshot) == 0)
                return r;
        r = file_read(root_fd, "proc/kallsyms", KALLSYMS_MAX_BYTES, &kallsyms);
        /* The ids may be of other modules than the symbols. The change brings another turn. */
        if (r < 0 || scan_modules_fingerprint(root_fd) != kernel->modules_fingerprint)
                return r;

        /* Modules come after the bulk. */
        const char *text = (char *)kallsyms.data, *tab = strchrnul(text, '\t');
        const char *modules = memrchr(text, '\n', (size_t)(tab - text)) ?: text;

        ARRAY_FOREACH(mapping, &snapshot->mappings) {
                if (binary_state(mapping->binary) != BINARY_IDENTIFIED)
                        continue;

                buffer_clear(&stored);
                int q = kernel_symbols_extract(mapping->binary->kind == BINARY_MODULE ? modules : text, mapping,
                                               &stored);
                if (q >= 0)
                        q = put(kernel, &mapping->binary->id, SYMBOL_FILE_KALLSYMS, stored.data, stored.size);
                r = r < 0 ? r : q;
        }
        return r;
}

static int copy_if_due(struct kernel_symbols *kernel)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        uint64_t fingerprint = scan_modules_fingerprint(root_fd);

        if (fingerprint == kernel->modules_fingerprint && clock_now_ns() < kernel->recheck_ns)
                return kernel->error;
        kernel->modules_fingerprint = fingerprint;
        kernel->recheck_ns = clock_now_ns() + RECHECK_NS;

        int r = copy_vdso(kernel);
        return copy_kallsyms(kernel, root_fd) ?: r;
}

static void run(struct job *job)
{
        struct kernel_symbols *kernel = JOB_OWNER(job, struct kernel_symbols, job);
        struct binaries *binaries = kernel->binaries;
        bool is_asked = atomic_exchange(&kernel->is_asked, false);

        if (!binaries->stores_symbols || (binaries->stopping && !is_asked))
                return;

        int r = copy_if_due(kernel), logged_error = atomic_exchange(&kernel->error, r);
        if (r < 0)
                kernel->recheck_ns = MIN(kernel->recheck_ns, clock_now_ns() + RETRY_NS);
        /* The scanner tells of hidden addresses. */
        if (r == -EDQUOT && r != logged_error)
                log_event(LOG_INFO, "symbols-full", "The budget has no room for the kernel's symbols.");
        else if (r < 0 && r != -EPERM && r != logged_error)
                log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" },
                         "cannot store the kernel's symbols: %m");
        if (!binaries->stopping)
                pool_submit(binaries->setup.pool, job, kernel->recheck_ns, TIME_NEVER);
}

struct kernel_symbols *kernel_symbols_new(struct binaries *binaries)
{
        struct kernel_symbols *kernel = malloc(sizeof(*kernel));

        if (kernel)
                *kernel = (struct kernel_symbols){
                        .binaries = binaries,
                        .job = { .run = run, .key = (uintptr_t)kernel, .priority = JOB_NORMAL }
                };
        return kernel;
}

void kernel_symbols_check(struct kernel_symbols *kernel)
{
        uint64_t now_ns = clock_now_ns();

        kernel->is_asked = true;
        pool_submit(kernel->binaries->setup.pool, &kernel->job, now_ns + DELAY_NS, now_ns);
}

int kernel_symbols_error(const struct kernel_symbols *kernel)
{
        return kernel->error;
}
