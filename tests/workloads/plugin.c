/* A library for the actor to load. Its builds differ only in the name WORK, so each fits the other's addresses. */
#include "workload.h"

const char *plugin_work(void);

static const char *WORK(void)
{
        mark(0);
        return __func__;
}

const char *plugin_work(void)
{
        return WORK();
}
