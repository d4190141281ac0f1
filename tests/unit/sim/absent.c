#include "sim.h"
#include <perfrec/log.h>

/* Ignores its arguments, and gives 0 or NULL. */
#define ABSENT(name)                                                                                               \
        intptr_t __wrap_##name(void);                                                                              \
        intptr_t __wrap_##name(void)                                                                               \
        {                                                                                                          \
                return 0;                                                                                          \
        }

ABSENT(archivist_configure)
ABSENT(archivist_ref)
ABSENT(archivist_start)
ABSENT(archivist_stop)
ABSENT(archivist_unref)
ABSENT(jit_follower_enable)
ABSENT(jit_follower_start)
ABSENT(jit_follower_stop)
ABSENT(keeper_set_reserve)
ABSENT(keeper_set_retention)
ABSENT(kernel_copier_check_modules)
ABSENT(kernel_copier_enable)
ABSENT(kernel_copier_start)
ABSENT(kernel_copier_stop)
ABSENT(pthread_setaffinity_np)
ABSENT(resolver_offer_to)
ABSENT(resolver_start)
ABSENT(resolver_stop)
ABSENT(scanner_request_modules)
ABSENT(scanner_request_process_cgroup)
ABSENT(scanner_stop)

STAND_IN(archivist_need);
void __wrap_archivist_need(UNUSED void *context, UNUSED uint32_t pid, UNUSED uint32_t tid,
                           UNUSED const struct mapping *mapping, UNUSED bool first_in_file)
{
}

STAND_IN(archivist_has_caught_up);
bool __wrap_archivist_has_caught_up(UNUSED struct archivist *archivist, UNUSED struct archivist_wait *wait)
{
        return true;
}

int __wrap_helper_find(char ret_path[static PATH_MAX], struct error *error);
int __wrap_helper_find(char ret_path[static PATH_MAX], UNUSED struct error *error)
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
