#include "config/check.h"
#include "config/options.h"
#include "config/print.h"
#include "manager/manager.h"
#include "manager/privileges.h"
#include "rings/drain.h"
#include <malloc.h>
#include <perfrec/log.h>
#include <perfrec/quantity.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static void tune_process(void)
{
        /* Each event takes a descriptor per CPU. */
        struct rlimit descriptors;
        if (getrlimit(RLIMIT_NOFILE, &descriptors) >= 0) {
                descriptors.rlim_cur = descriptors.rlim_max;
                setrlimit(RLIMIT_NOFILE, &descriptors);
        }

        /* The drains raise their priority once the capability for that is gone. The limit counts down from 20. */
        setrlimit(RLIMIT_NICE, &(struct rlimit){ 20 - DRAIN_NICE, 20 - DRAIN_NICE });

        /* The heap is the pool of batches and blocks. Handing each back to the kernel would cost a fault per page,
         * so the manager trims it now and then. That works fully on the first arena alone. Each further one would
         * grow to the most that any of its threads has ever needed. */
        mallopt(M_ARENA_MAX, 1);
        mallopt(M_MMAP_THRESHOLD, MIB);
        mallopt(M_TRIM_THRESHOLD, 8 * MIB);

        /* A reader of the log that has gone, and a limit on file sizes, are errors like any other. */
        signal(SIGPIPE, SIG_IGN);
        signal(SIGXFSZ, SIG_IGN);
}

/* What cannot be checked here is found out when the events are opened, so only --check speaks of it. */
static int check(const struct config *config, struct error *error)
{
        _cleanup_(strings_done) struct strings unchecked = { 0 };

        int r = config_check(config, &unchecked, error);
        if (r < 0)
                return r;
        if (!config->check_only)
                return 1;

        ARRAY_FOREACH(reason, &unchecked)
                log_warning(0, "Not checked: %s", *reason);
        if (config->recordings.count == 0)
                log_warning(0, "Every recording is switched off.");
        config_print(config, stdout);
        return 0;
}

int main(int argc, char **argv)
{
        _cleanup_(config_done) struct config config = { 0 };
        struct error error;

        int r = options_parse(argc, argv, &config, &error);
        if (r > 0)
                r = check(&config, &error);
        if (r < 0) {
                log_error(0, "%s", error.text);
                return r == -EINVAL ? EXIT_USAGE : EXIT_FAILURE;
        }
        if (r == 0)
                return EXIT_SUCCESS;

        tune_process();
        if (privileges_reduce(&config, &error) < 0) {
                log_error(0, "%s", error.text);
                return EXIT_FAILURE;
        }
        /* Our memory holds pieces of everyone's stacks, so a crash leaves no core. A change of identity undoes
         * this. */
        if (prctl(PR_SET_DUMPABLE, 0UL, 0UL, 0UL, 0UL) < 0) {
                log_error(errno, "Cannot forbid core dumps: %m");
                return EXIT_FAILURE;
        }
        return manager_run(&config, argv);
}
