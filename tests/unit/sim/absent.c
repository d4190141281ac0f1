#include "sim.h"
#include <perfrec/log.h>

/* Ignores its arguments, and gives 0 or NULL. */
#define ABSENT(name)                                                                                               \
        intptr_t __wrap_##name(void);                                                                              \
        intptr_t __wrap_##name(void)                                                                               \
        {                                                                                                          \
                return 0;                                                                                          \
        }

ABSENT(binaries_check_modules)
ABSENT(binaries_configure)
ABSENT(binaries_free)
ABSENT(binaries_jit)
ABSENT(binaries_new)
ABSENT(binaries_note_exit)
ABSENT(binaries_note_mapping)
ABSENT(binaries_select)
ABSENT(binaries_stop)
ABSENT(binaries_touch)
ABSENT(monitor_watch)
ABSENT(pool_start)
ABSENT(pthread_setaffinity_np)
ABSENT(runtimes_set_enabled)
ABSENT(scanner_check_namespace)
ABSENT(scanner_free)
ABSENT(scanner_request_modules)
ABSENT(scanner_request_process_cgroup)
ABSENT(scanner_stop)
ABSENT(store_set_reserve)
ABSENT(store_set_retention)

STAND_IN(pool_stop);
bool __wrap_pool_stop(UNUSED struct pool *pool, UNUSED uint64_t deadline_ns)
{
        return true;
}

STAND_IN(binaries_have_caught_up);
bool __wrap_binaries_have_caught_up(UNUSED struct binaries *binaries,
                                    UNUSED uint64_t *since_ns) /* NOLINT(readability-non-const-parameter) */
{
        return true;
}

int __wrap_helper_find(UNUSED const char *name, char ret_path[static PATH_MAX], struct error *error);
int __wrap_helper_find(UNUSED const char *name, char ret_path[static PATH_MAX], UNUSED struct error *error)
{
        ret_path[0] = '\0';
        return 0;
}

/* Nothing in the model is worth an error. */
STAND_IN(log_full);
_printf_(4, 5) int __wrap_log_full(int priority, int code, UNUSED struct log_fields fields, const char *format, ...)
{
        va_list arguments;

        if (priority > LOG_ERR)
                return code;
        va_start(arguments, format);
        vfprintf(stderr, format, arguments);
        va_end(arguments);
        abort();
}

bool __wrap_monitor_catch_up(void);
bool __wrap_monitor_catch_up(void)
{
        return true;
}
