/* Causes an exact number of tracepoint events: getsid's, numbered from 0, or getppid's, the cheapest there are. */
#include "workload.h"

int main(int argc, char **argv)
{
        if (argc != 4 || !(streq(argv[1], "getsid") || streq(argv[1], "getppid")))
                errx(2, "usage: emit getsid|getppid COUNT PER-SECOND (0 for no limit)");

        bool numbered = streq(argv[1], "getsid");
        uint64_t count = number_or_exit(argv[2]), per_second = number_or_exit(argv[3]);
        uint64_t per_ms = MAX(per_second / 1000, 1), start_ns = clock_now_ns();

        for (uint64_t i = 0; i < count; i++) {
                if (per_second > 0 && i % per_ms == 0)
                        sleep_until(start_ns + i * NS_PER_S / per_second);
                if (numbered)
                        mark(i);
                else
                        getppid();
        }
        return 0;
}
