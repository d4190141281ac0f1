#include <ctype.h>
#include <perfrec/cpuset.h>
#include <perfrec/file.h>

uint32_t cpuset_next(const struct cpuset *set, uint32_t cpu)
{
        for (; cpu < CPUS_MAX; cpu = (cpu / 64 + 1) * 64) {
                uint64_t rest = set->words[cpu / 64] >> (cpu % 64);
                if (rest)
                        return cpu + (uint32_t)__builtin_ctzll(rest);
        }
        return CPUS_MAX;
}

uint32_t cpuset_count(const struct cpuset *set)
{
        uint32_t count = 0;

        CPUSET_FOREACH(cpu, set)
                count++;
        return count;
}

uint32_t cpuset_end(const struct cpuset *set)
{
        uint32_t end = 0;

        CPUSET_FOREACH(cpu, set)
                end = cpu + 1;
        return end;
}

bool cpuset_equal(const struct cpuset *a, const struct cpuset *b)
{
        return memcmp(a, b, sizeof(*a)) == 0;
}

bool cpuset_allows(const struct cpuset *set, uint32_t cpu)
{
        return cpuset_has(set, cpu) || cpuset_next(set, 0) == CPUS_MAX;
}

static int take_cpu(const char **cursor, uint32_t *ret)
{
        char *end;

        *cursor += strspn(*cursor, " \t");
        if (!isdigit((unsigned char)**cursor))
                return -EINVAL;

        unsigned long cpu = strtoul(*cursor, &end, 10);
        if (cpu >= CPUS_MAX)
                return -ERANGE;
        *cursor = end + strspn(end, " \t");
        *ret = (uint32_t)cpu;
        return 0;
}

int cpuset_parse(const char *text, struct cpuset *ret)
{
        struct cpuset set = { 0 };

        while (*(text += strspn(text, ", \t\n"))) {
                uint32_t first, last;

                int r = take_cpu(&text, &first);
                if (r < 0)
                        return r;
                last = first;
                if (*text == '-') {
                        text++;
                        r = take_cpu(&text, &last);
                        if (r < 0)
                                return r;
                }
                if (last < first)
                        return -EINVAL;
                for (uint32_t cpu = first; cpu <= last; cpu++)
                        cpuset_add(&set, cpu);
        }
        *ret = set;
        return 0;
}

char *cpuset_format(const struct cpuset *set)
{
        char *text = NULL;
        size_t n_bytes;

        FILE *out = open_memstream(&text, &n_bytes);
        if (!out)
                return NULL;
        CPUSET_FOREACH(cpu, set)
                if (!cpuset_has(set, cpu - 1))
                        fprintf(out, "%s%u", cpu == cpuset_next(set, 0) ? "" : ",", cpu);
                else if (!cpuset_has(set, cpu + 1))
                        fprintf(out, "-%u", cpu);
        if (fclose(out) != 0)
                free(TAKE_PTR(text));
        return text;
}

int cpuset_read(int dir_fd, const char *path, struct cpuset *ret)
{
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(dir_fd, path, CPUS_MAX * sizeof("8191,"), &text);
        return r < 0 ? r : cpuset_parse((const char *)text.data, ret);
}
