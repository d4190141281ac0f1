#include "trigger/gauge.h"
#include <perfrec/file.h>

#define US_PER_S 1000000U

static const char *const resources[] = {
        [GAUGE_CPU_PRESSURE] = "cpu",
        [GAUGE_MEMORY_PRESSURE] = "memory",
        [GAUGE_IO_PRESSURE] = "io",
};

/* What follows the word, in the first line that starts with the prefix. */
static int read_line(int root_fd, const char *path, const char *prefix, const char *word, char *text,
                     size_t text_bytes, char **ret)
{
        _cleanup_close_ int fd = openat(root_fd, path, O_RDONLY | O_CLOEXEC);
        ssize_t n_bytes = fd < 0 ? -1 : read(fd, text, text_bytes - 1);
        if (n_bytes < 0)
                return -errno;

        text[n_bytes] = '\0';
        for (char *line; (line = strsep(&text, "\n"));)
                if (startswith(line, prefix) && (*ret = strstr(line, word))) {
                        *ret += strlen(word);
                        return 0;
                }
        return -ENODATA;
}

/* Time that a hypervisor took away is nobody's use. */
static uint64_t sum_busy_us(char *columns)
{
        enum {
                USER,
                NICE,
                SYSTEM,
                IDLE,
                IOWAIT,
                IRQ,
                SOFTIRQ
        };
        uint64_t n_ticks = 0;

        for (int column = USER; column <= SOFTIRQ; column++) {
                uint64_t value = strtoull(columns, &columns, 10);
                n_ticks += column == IDLE || column == IOWAIT ? 0 : value;
        }
        return n_ticks * (US_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
}

int gauge_read(int root_fd, const char *folder, enum gauge gauge, bool full, uint64_t *ret_total_us)
{
        char text[512], *value = text;
        int r;

        if (gauge != GAUGE_CPU_USE)
                r = read_line(root_fd,
                              folder ? PATH_FORMAT("%s/%s.pressure", folder, resources[gauge])
                                     : PATH_FORMAT("proc/pressure/%s", resources[gauge]),
                              full ? "full " : "some ", "total=", text, sizeof(text), &value);
        else if (folder)
                r = read_line(root_fd, PATH_FORMAT("%s/cpu.stat", folder), "usage_usec ", " ", text, sizeof(text),
                              &value);
        else
                r = read_line(root_fd, "proc/stat", "cpu ", " ", text, sizeof(text), &value);
        if (r >= 0)
                *ret_total_us = gauge == GAUGE_CPU_USE && !folder ? sum_busy_us(value) : strtoull(value, NULL, 10);
        return r;
}
