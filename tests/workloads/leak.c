/* For each number that it reads, it runs so many rounds. Each keeps 1 MiB, and needs 10 MiB for a moment. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define MIB ((size_t)1 << 20)

static void *touch(size_t n_bytes)
{
        void *area = mmap(NULL, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (area == MAP_FAILED)
                abort();
        return memset(area, 1, n_bytes);
}

__attribute__((noinline)) static void keep(void)
{
        touch(MIB);
}

__attribute__((noinline)) static void churn(void)
{
        munmap(touch(10 * MIB), 10 * MIB);
}

int main(void)
{
        char line[32];

        while (fgets(line, sizeof(line), stdin))
                for (long n_rounds = strtol(line, NULL, 10); n_rounds > 0; n_rounds--) {
                        keep();
                        churn();
                }
        return 0;
}
