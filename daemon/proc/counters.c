#include "proc/counters.h"

#include <ctype.h>
#include <perfrec/file.h>

#define US_PER_S 1000000U
/* Version 1 says "no limit" with the largest number of pages. */
#define LIMIT_MAX_BYTES (UINT64_C(1) << 62)
#define TEXT_BYTES 16384U

static int open_file(int dir_fd, const char *path)
{
        int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);

        return fd < 0 ? -errno : fd;
}

/* What follows the key and a space at the start of a line, or NULL. */
static char *find_line(char *text, const char *key)
{
        size_t length = strlen(key);

        for (char *line = text; (line = strstr(line, key)); line++)
                if ((line == text || line[-1] == '\n') && isblank((unsigned char)line[length]))
                        return line + length;
        return NULL;
}

/* The kernel hands out whole lines. Returns how many bytes it gave. */
static int read_lines(int fd, char text[static TEXT_BYTES])
{
        ssize_t n_bytes = fd < 0 ? 0 : read(fd, text, TEXT_BYTES - 1);

        text[MAX(n_bytes, 0)] = '\0';
        return fd < 0 ? fd : n_bytes < 0 ? -errno : (int)n_bytes;
}

int counters_read(int dir_fd, const char *path, const struct counter *counters, size_t n_counters)
{
        _cleanup_close_ int fd = open_file(dir_fd, path);
        char text[TEXT_BYTES];
        size_t n_found = 0;
        int r;

        do {
                r = read_lines(fd, text);
                for (const struct counter *counter = counters; counter < counters + n_counters; counter++) {
                        const char *value = find_line(text, counter->key);

                        if (value) {
                                *counter->ret_value = strtoull(value, NULL, 10);
                                n_found++;
                        }
                }
                /* Less than half a page was the last. */
        } while (n_found < n_counters && r > 2048);
        return r < 0 ? r : (int)n_found;
}

int counter_read(int dir_fd, const char *path, const char *key, uint64_t *ret)
{
        int r = counters_read(dir_fd, path, &(struct counter){ key, ret }, 1);

        return r == 0 ? -ENODATA : MIN(r, 0);
}

static int read_line(int dir_fd, const char *path, const char *key, char text[static TEXT_BYTES], char **ret)
{
        _cleanup_close_ int fd = open_file(dir_fd, path);

        int r = read_lines(fd, text);
        *ret = find_line(text, key);
        return r < 0 ? r : *ret ? 0 : -ENODATA;
}

int pressure_read(int root_fd, const char *folder, const char *resource, bool full, uint64_t *ret_us)
{
        char text[TEXT_BYTES], path[PATH_MAX], *line;

        int r = read_line(root_fd,
                          folder ? path_format(path, "%s/%s.pressure", folder, resource)
                                 : path_format(path, "proc/pressure/%s", resource),
                          full ? "full" : "some", text, &line);
        if (r < 0 || !(line = strstr(line, "total=")))
                return r < 0 ? r : -ENODATA;
        *ret_us = strtoull(line + strlen("total="), NULL, 10);
        return 0;
}

int cpu_times_read(int root_fd, struct cpu_times *ret)
{
        enum {
                USER,
                NICE,
                SYSTEM,
                IDLE,
                IOWAIT,
                IRQ,
                SOFTIRQ,
                STEAL,
                COLUMNS
        };
        char text[TEXT_BYTES], *line;
        uint64_t us[COLUMNS];

        int r = read_line(root_fd, "proc/stat", "cpu", text, &line);
        if (r < 0)
                return r;
        for (int column = 0; column < COLUMNS; column++)
                us[column] = strtoull(line, &line, 10) * (US_PER_S / (uint64_t)sysconf(_SC_CLK_TCK));
        *ret = (struct cpu_times){ us[USER] + us[NICE] + us[SYSTEM] + us[IRQ] + us[SOFTIRQ], us[STEAL] };
        return 0;
}

/* "max" gives 0. */
static int read_bytes(int dir_fd, const char *folder, const char *name, uint64_t *ret)
{
        char text[32], path[PATH_MAX];

        int r = file_read_text(dir_fd, path_format(path, "%s/%s", folder, name), text, sizeof(text));
        if (r >= 0)
                *ret = strtoull(text, NULL, 10);
        return r;
}

int cgroup_charge_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes)
{
        return read_bytes(dir_fd, folder, is_v1 ? "memory.usage_in_bytes" : "memory.current", ret_bytes);
}

int cgroup_memory_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes)
{
        uint64_t charge_bytes = 0, cache_bytes = 0;

        int r = cgroup_charge_read(dir_fd, folder, is_v1, &charge_bytes)
                        ?: counter_read(dir_fd, PATH_FORMAT("%s/memory.stat", folder),
                                        is_v1 ? "total_inactive_file" : "inactive_file", &cache_bytes);
        if (r >= 0)
                *ret_bytes = saturating_sub(charge_bytes, cache_bytes);
        return r;
}

int cgroup_memory_limit_read(int dir_fd, const char *folder, bool is_v1, uint64_t *ret_bytes)
{
        uint64_t max_bytes = 0, high_bytes = 0;

        int r = read_bytes(dir_fd, folder, is_v1 ? "memory.limit_in_bytes" : "memory.max", &max_bytes);
        if (r >= 0 && !is_v1)
                r = read_bytes(dir_fd, folder, "memory.high", &high_bytes);
        if (r >= 0)
                *ret_bytes =
                        max_bytes >= LIMIT_MAX_BYTES ? 0 : MIN(max_bytes ?: high_bytes, high_bytes ?: max_bytes);
        return r;
}
