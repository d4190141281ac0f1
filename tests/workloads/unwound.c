/* Makes one mark, below frames that only unwind tables lead through: the C library's, and one with a cleanup. */
#include <stdlib.h>
#include <unistd.h>

static int compare(__attribute__((unused)) const void *a, __attribute__((unused)) const void *b)
{
        return getsid(0) < 0;
}

static void clear(int (*pair)[2])
{
        (*pair)[0] = 0;
}

static void sort_pair(void)
{
        __attribute__((cleanup(clear))) int pair[2] = { 1, 2 };

        qsort(pair, 2, sizeof(pair[0]), compare);
}

int main(void)
{
        sort_pair();
        return 0;
}
