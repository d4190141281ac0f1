#include "symbols/kernel-copier.h"

#include "resolve/scan-kernel.h"
#include "thread.h"
#include <link.h>
#include <perfrec/file.h>
#include <perfrec/kernel-symbols.h>
#include <perfrec/log.h>
#include <perfrec/symbol-store.h>
#include <sys/auxv.h>

/* A start has more urgent things to do, and modules come in bursts. */
#define DELAY_NS (250 * NS_PER_MS)
/* For what was deleted by hand, and for what could not be stored. */
#define RECHECK_NS (10 * NS_PER_MINUTE)
#define RETRY_NS NS_PER_MINUTE

struct kernel_copier {
        atomic_uint references;
        pthread_t thread;
        struct keeper *keeper;
        struct resolver *resolver;
        char symbols_path[PATH_MAX];
        uint64_t modules_fingerprint, recheck_ns; /* the thread's own */
        atomic_int error;                         /* of its last attempt */

        pthread_mutex_t mutex;
        pthread_cond_t wakeup;
        uint64_t due_ns;
        bool enabled, stopping;
};

static void copier_unref(struct kernel_copier *copier)
{
        if (atomic_fetch_sub_explicit(&copier->references, 1, memory_order_acq_rel) > 1)
                return;
        keeper_unref(copier->keeper);
        resolver_unref(copier->resolver);
        free(copier);
}

static bool is_missing(const struct kernel_copier *copier, int symbols_fd, const struct build_id *id,
                       enum symbol_file file)
{
        if (id->size == 0)
                return false;
        keeper_pin_symbols(copier->keeper, id);
        return !symbol_store_has(symbols_fd, id, file);
}

static int store(const struct kernel_copier *copier, int symbols_fd, const struct build_id *id,
                 enum symbol_file file, const void *data, size_t n_bytes)
{
        int r = keeper_reserve_symbols(copier->keeper, id, n_bytes);
        if (r < 0)
                return r;

        _cleanup_close_ int fd = r = symbol_store_draft(symbols_fd);
        if (r >= 0)
                r = file_pwrite_all(fd, data, n_bytes, 0);
        if (r >= 0)
                r = symbol_store_link(symbols_fd, fd, id, file);
        keeper_settle_symbols(copier->keeper, id, n_bytes);
        return r;
}

static int copy_vdso(const struct kernel_copier *copier, int symbols_fd)
{
        const ElfW(Ehdr) *image = u64map_pointer(getauxval(AT_SYSINFO_EHDR));
        const struct build_id *id = resolver_vdso_id(copier->resolver);

        /* The section headers come last. */
        return image && is_missing(copier, symbols_fd, id, SYMBOL_FILE_VDSO)
                       ? store(copier, symbols_fd, id, SYMBOL_FILE_VDSO, image,
                               image->e_shoff + (size_t)image->e_shnum * image->e_shentsize)
                       : 0;
}

/* Settles the binaries whose symbols are missing, and counts them. */
static size_t find_missing(const struct kernel_copier *copier, int symbols_fd, const struct snapshot *snapshot)
{
        size_t count = 0;

        ARRAY_FOREACH(mapping, &snapshot->mappings) {
                struct build_id id = resolver_identify_kernel_code(copier->resolver, "", mapping->binary);

                if (is_missing(copier, symbols_fd, &id, SYMBOL_FILE_KALLSYMS)) {
                        binary_settle(mapping->binary, &id);
                        count++;
                }
        }
        return count;
}

static int copy_kallsyms(const struct kernel_copier *copier, int symbols_fd, int root_fd)
{
        _cleanup_(snapshot_freep) struct snapshot *snapshot = snapshot_new(SNAPSHOT_KERNEL, 0);
        _cleanup_(buffer_done) struct buffer kallsyms = { 0 }, stored = { 0 };

        int r = snapshot ? scan_kernel(&(struct kernel_scan){ .root_fd = root_fd, .quick = true }, snapshot)
                         : -ENOMEM;
        if (r < 0 || find_missing(copier, symbols_fd, snapshot) == 0)
                return r;
        r = file_read(root_fd, "proc/kallsyms", KALLSYMS_MAX_BYTES, &kallsyms);
        /* The ids may be of other modules than the symbols. The change brings another turn. */
        if (r < 0 || scan_modules_fingerprint(root_fd) != copier->modules_fingerprint)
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
                        q = store(copier, symbols_fd, &mapping->binary->id, SYMBOL_FILE_KALLSYMS, stored.data,
                                  stored.size);
                r = r < 0 ? r : q;
        }
        return r;
}

static int copy_if_due(struct kernel_copier *copier)
{
        _cleanup_close_ int root_fd = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
        uint64_t fingerprint = scan_modules_fingerprint(root_fd);

        if (fingerprint == copier->modules_fingerprint && clock_now_ns() < copier->recheck_ns)
                return copier->error;
        copier->modules_fingerprint = fingerprint;
        copier->recheck_ns = clock_now_ns() + RECHECK_NS;

        _cleanup_close_ int symbols_fd = store_open_folder(AT_FDCWD, copier->symbols_path);
        if (symbols_fd < 0)
                return symbols_fd;
        int r = copy_vdso(copier, symbols_fd);
        return copy_kallsyms(copier, symbols_fd, root_fd) ?: r;
}

/* False once it is stopping and has nothing left to do. */
static bool copier_wait(struct kernel_copier *copier)
{
        LOCK_SCOPE(&copier->mutex);

        for (uint64_t due_ns;
             !copier->stopping &&
             clock_now_ns() < (due_ns = copier->enabled ? MIN(copier->due_ns, copier->recheck_ns ?: TIME_NEVER)
                                                        : TIME_NEVER);)
                (void)condition_wait_until(&copier->wakeup, &copier->mutex, due_ns);

        bool due = copier->enabled && (!copier->stopping || copier->due_ns != TIME_NEVER);
        copier->due_ns = TIME_NEVER;
        return due;
}

static void *copier_run(void *argument)
{
        struct kernel_copier *copier = argument;

        while (copier_wait(copier)) {
                int r = copy_if_due(copier), logged_error = atomic_exchange(&copier->error, r);

                if (r < 0)
                        copier->recheck_ns = MIN(copier->recheck_ns, clock_now_ns() + RETRY_NS);
                /* The scanner tells of hidden addresses. */
                if (r == -EDQUOT && r != logged_error)
                        log_event(LOG_INFO, "symbols-full", "The budget has no room for the kernel's symbols.");
                else if (r < 0 && r != -EPERM && r != logged_error)
                        log_full(LOG_WARNING, r, (struct log_fields){ NULL, "store-error" },
                                 "cannot store the kernel's symbols: %m");
        }
        copier_unref(copier);
        return NULL;
}

int kernel_copier_start(const char *store_path, struct keeper *keeper, struct resolver *resolver,
                        struct kernel_copier **ret)
{
        struct kernel_copier *copier = malloc(sizeof(*copier));
        if (!copier)
                return -ENOMEM;

        *copier = (struct kernel_copier){ .references = 2,
                                          .keeper = keeper_ref(keeper),
                                          .resolver = resolver_ref(resolver),
                                          .mutex = PTHREAD_MUTEX_INITIALIZER,
                                          .wakeup = PTHREAD_COND_INITIALIZER,
                                          .due_ns = TIME_NEVER };
        path_format(copier->symbols_path, "%s/" SYMBOL_STORE_NAME, store_path);

        int r = thread_start(&copier->thread, "kernel-copier", copier_run, copier);
        if (r < 0) {
                copier->references = 1;
                copier_unref(copier);
                return r;
        }
        *ret = copier;
        return 0;
}

void kernel_copier_stop(struct kernel_copier *copier, uint64_t deadline_ns)
{
        if (!copier)
                return;

        pthread_mutex_lock(&copier->mutex);
        copier->stopping = true;
        pthread_mutex_unlock(&copier->mutex);
        pthread_cond_signal(&copier->wakeup);
        (void)thread_join_until(copier->thread, deadline_ns);
        copier_unref(copier);
}

void kernel_copier_check_modules(struct kernel_copier *copier)
{
        LOCK_SCOPE(&copier->mutex);

        copier->due_ns = MIN(copier->due_ns, clock_now_ns() + DELAY_NS);
        pthread_cond_signal(&copier->wakeup);
}

void kernel_copier_enable(struct kernel_copier *copier, bool enabled)
{
        pthread_mutex_lock(&copier->mutex);
        copier->enabled = enabled;
        pthread_mutex_unlock(&copier->mutex);
        kernel_copier_check_modules(copier);
}

int kernel_copier_error(const struct kernel_copier *copier)
{
        return copier->error;
}
