#include "resolver.h"

#include "requests.h"
#include <perfrec/file.h>
#include <perfrec/record.h>

/* Two run unless file systems stall: one works, and one stands by. */
#define OPENERS_MAX 32U
#define STOP_TIMEOUT_NS (200 * NS_PER_MS)

struct resolver {
        atomic_uint references;
        struct identifier identifier;
        struct build_id kernel_id, vdso_id;

        pthread_mutex_t lock;
        pthread_cond_t work, idle;
        struct requests requests;
        pthread_t openers[OPENERS_MAX];
        size_t n_openers;
        bool watched; /* an opener will wake by itself when the running request turns slow */
        bool familiar_overdue, stopping;
};

struct resolver *resolver_ref(struct resolver *resolver)
{
        atomic_fetch_add(&resolver->references, 1);
        return resolver;
}

void resolver_unref(struct resolver *resolver)
{
        if (atomic_fetch_sub(&resolver->references, 1) > 1)
                return;

        requests_done(&resolver->requests);
        id_cache_done(&resolver->identifier.cache);
        familiar_forget(&resolver->identifier.familiar);
        archivist_unref(resolver->identifier.archivist);
        free(resolver);
}

static void *opener_run(void *argument);

/* Never called by a submitter, whose CPU affinity the thread would inherit. */
static int add_opener(struct resolver *resolver)
{
        int r = thread_start(&resolver->openers[resolver->n_openers], "opener", opener_run, resolver);

        /* The thread waits for the lock, so it cannot have dropped its reference yet. */
        if (r >= 0)
                resolver_ref(resolver)->n_openers++;
        return r;
}

static void wake_opener_if_needed(struct resolver *resolver)
{
        uint64_t start_ns = requests_next_start_ns(&resolver->requests);

        if (start_ns == 0 || (start_ns != TIME_NEVER && !resolver->watched))
                pthread_cond_signal(&resolver->work);
}

/* Releases the lock while it works. */
static void serve(struct resolver *resolver, struct request *request)
{
        struct file_facts facts = { 0 };
        int r = -ENOENT;

        for (uint32_t i = 0; r < 0 && i < request->n_sightings; i++) {
                struct sighting sighting = request->sightings[i];

                pthread_mutex_unlock(&resolver->lock);
                r = identify_binary(&resolver->identifier, request->binary, &sighting, &facts);
                pthread_mutex_lock(&resolver->lock);
        }

        request->binary->segments = facts.segments;
        requests_finish(&resolver->requests, request, &facts.id);
        if (resolver->requests.by_binary.count == 0)
                pthread_cond_broadcast(&resolver->idle);
}

static void wait_for_work(struct resolver *resolver)
{
        uint64_t start_ns = resolver->watched ? TIME_NEVER : requests_next_start_ns(&resolver->requests);

        if (start_ns != TIME_NEVER)
                resolver->watched = true;
        condition_wait_until(&resolver->work, &resolver->lock, start_ns);
        if (start_ns != TIME_NEVER)
                resolver->watched = false;
}

/* Releases the lock meanwhile. */
static void forget_familiar_files(struct resolver *resolver)
{
        pthread_mutex_unlock(&resolver->lock);
        familiar_forget(&resolver->identifier.familiar);
        pthread_mutex_lock(&resolver->lock);
}

static void *opener_run(void *argument)
{
        struct resolver *resolver = argument;

        pthread_mutex_lock(&resolver->lock);
        while (!resolver->stopping) {
                if (TAKE_STRUCT(resolver->familiar_overdue)) {
                        wake_opener_if_needed(resolver);
                        forget_familiar_files(resolver);
                        continue;
                }

                struct request *request = requests_start(&resolver->requests, clock_now_ns());
                if (!request) {
                        wait_for_work(resolver);
                        continue;
                }

                /* If this fails, the next request tries again. */
                if (resolver->requests.running.count == resolver->n_openers && resolver->n_openers < OPENERS_MAX)
                        add_opener(resolver);
                wake_opener_if_needed(resolver);
                serve(resolver, request);
        }
        pthread_mutex_unlock(&resolver->lock);

        resolver_unref(resolver);
        return NULL;
}

int resolver_start_with(const char *helper_path, struct resolver **ret, struct error *error)
{
        _cleanup_(resolver_stopp) struct resolver *resolver = calloc(1, sizeof(*resolver));
        if (!resolver)
                return error_no_memory(error);

        atomic_init(&resolver->references, 1);
        pthread_mutex_init(&resolver->lock, NULL);
        pthread_mutex_init(&resolver->identifier.cache.lock, NULL);
        familiar_init(&resolver->identifier.familiar);
        pthread_cond_init(&resolver->work, NULL);
        pthread_cond_init(&resolver->idle, NULL);
        requests_init(&resolver->requests);

        int r = helper_pool_open(&resolver->identifier.helpers, helper_path, error);
        if (r < 0)
                return r;

        /* A kernel may lack either. */
        resolver_identify_notes(resolver, "/sys/kernel/notes", &resolver->kernel_id);
        helper_pool_identify(&resolver->identifier.helpers, ELF_REQUEST_VDSO_ID, NULL, &resolver->vdso_id, NULL);

        pthread_mutex_lock(&resolver->lock);
        r = add_opener(resolver);
        pthread_mutex_unlock(&resolver->lock);
        if (r < 0)
                return error_set(error, r, "cannot start a thread to open binaries: %m");

        *ret = TAKE_PTR(resolver);
        return 0;
}

int resolver_start(struct resolver **ret, struct error *error)
{
        char helper_path[PATH_MAX];

        int r = helper_find(helper_path, error);
        return r < 0 ? r : resolver_start_with(helper_path, ret, error);
}

void resolver_offer_to(struct resolver *resolver, struct archivist *archivist)
{
        resolver->identifier.archivist = archivist_ref(archivist);
}

void resolver_stop(struct resolver *resolver)
{
        if (!resolver)
                return;

        pthread_mutex_lock(&resolver->lock);
        resolver->stopping = true;
        pthread_cond_broadcast(&resolver->work);
        pthread_cond_broadcast(&resolver->idle);
        pthread_mutex_unlock(&resolver->lock);

        uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
        for (size_t i = 0; i < resolver->n_openers; i++)
                thread_join_until(resolver->openers[i], deadline_ns);
        helper_pool_close(&resolver->identifier.helpers);
        resolver_unref(resolver);
}

/* Each class has its own vdso, and only a 64-bit process has addresses above 4 GiB. */
static bool is_our_vdso(const struct mapping *mapping)
{
        return (mapping->start > UINT32_MAX) == (UINTPTR_MAX > UINT32_MAX);
}

void resolver_submit(struct resolver *resolver, uint32_t pid, uint32_t tid, const struct mapping *mapping,
                     bool urgent)
{
        struct binary *binary = mapping->binary;
        struct file_facts facts;

        if (binary_state(binary) != BINARY_PENDING)
                return;
        if (urgent && familiar_recognize(&resolver->identifier.familiar, binary, &facts)) {
                binary->segments = facts.segments;
                binary_settle(binary, &facts.id);
                return;
        }

        LOCK_SCOPE(&resolver->lock);
        if (!streq(binary->path, VDSO_NAME)) {
                requests_add(&resolver->requests, binary,
                             &(struct sighting){ pid, tid, mapping->start, mapping->end, !urgent });
                wake_opener_if_needed(resolver);
        } else if (binary_state(binary) == BINARY_PENDING)
                binary_settle(binary, is_our_vdso(mapping) ? &resolver->vdso_id : NULL);
}

void resolver_watch(struct resolver *resolver, uint64_t now_ns)
{
        if (!familiar_is_overdue(&resolver->identifier.familiar, now_ns))
                return;

        LOCK_SCOPE(&resolver->lock);
        resolver->familiar_overdue = true;
        pthread_cond_signal(&resolver->work);
}

bool resolver_wait_idle(struct resolver *resolver, uint64_t deadline_ns)
{
        LOCK_SCOPE(&resolver->lock);
        while (resolver->requests.by_binary.count > 0 && !resolver->stopping)
                if (condition_wait_until(&resolver->idle, &resolver->lock, deadline_ns) < 0)
                        break;
        return resolver->requests.by_binary.count == 0;
}

uint64_t resolver_cpu_ns(struct resolver *resolver)
{
        uint64_t used_ns = 0;
        LOCK_SCOPE(&resolver->lock);

        for (size_t i = 0; i < resolver->n_openers; i++)
                used_ns += thread_cpu_ns(resolver->openers[i]);
        return used_ns;
}

const struct build_id *resolver_kernel_id(const struct resolver *resolver)
{
        return &resolver->kernel_id;
}

const struct build_id *resolver_vdso_id(const struct resolver *resolver)
{
        return &resolver->vdso_id;
}

int resolver_identify_notes(struct resolver *resolver, const char *path, struct build_id *ret)
{
        return helper_pool_identify(&resolver->identifier.helpers, ELF_REQUEST_NOTES_ID, path, ret, NULL);
}

struct build_id resolver_identify_kernel_code(struct resolver *resolver, const char *root,
                                              const struct binary *binary)
{
        struct build_id id = { 0 };

        if (binary->kind == BINARY_KERNEL)
                id = resolver->kernel_id;
        else if (binary->kind == BINARY_MODULE)
                resolver_identify_notes(resolver,
                                        PATH_FORMAT("%s/sys/module/%.*s/notes/.note.gnu.build-id", root,
                                                    (int)strlen(binary->path) - 2, binary->path + 1),
                                        &id);
        return id;
}
