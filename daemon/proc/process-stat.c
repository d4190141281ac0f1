#include "proc/process-stat.h"

#include <perfrec/clock.h>
#include <perfrec/file.h>
#include <perfrec/text.h>

#define PF_EXITING 0x00000004U
#define PF_FORKNOEXEC 0x00000040U
#define PF_KTHREAD 0x00200000U
#define PF_RANDOMIZE 0x00400000U

/* Numbered as in proc(5). */
enum {
        FIELD_STATE = 3,
        FIELD_PARENT = 4,
        FIELD_FLAGS = 9,
        FIELD_THREADS = 20,
        FIELD_START = 22,
        FIELD_CPU = 39,
};

int process_stat_read(int dir_fd, const char *path, struct process_stat *ret)
{
        const char *fields[FIELD_CPU + 1];
        char text[2048];

        int r = file_read_text(dir_fd, path, text, sizeof(text));
        if (r < 0)
                return r;

        /* The name may hold anything, parentheses included. */
        char *name = strchr(text, '('), *name_end = strrchr(text, ')');
        if (!name || !name_end || name_end < name || name_end[1] != ' ')
                return -EBADMSG;
        *name_end = '\0';

        char *cursor = name_end + 2;
        for (size_t i = FIELD_STATE; i <= FIELD_CPU; i++)
                if (!(fields[i] = strsep(&cursor, " ")) && i <= FIELD_START)
                        return -EBADMSG;

        unsigned long flags = strtoul(fields[FIELD_FLAGS], NULL, 10);
        *ret = (struct process_stat){
                .parent_pid = (uint32_t)strtoul(fields[FIELD_PARENT], NULL, 10),
                .n_threads = (uint32_t)strtoul(fields[FIELD_THREADS], NULL, 10),
                .cpu = (uint32_t)strtoul(fields[FIELD_CPU] ?: "", NULL, 10),
                .start_boot_ns =
                        strtoull(fields[FIELD_START], NULL, 10) * (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK)),
                .exited = fields[FIELD_STATE][0] == 'Z' || fields[FIELD_STATE][0] == 'X',
                .is_running = fields[FIELD_STATE][0] == 'R',
                .is_stopped = fields[FIELD_STATE][0] == 'T',
                .exiting = flags & PF_EXITING,
                .kernel_thread = flags & PF_KTHREAD,
                .randomized = flags & PF_RANDOMIZE,
                .forked_only = flags & PF_FORKNOEXEC,
        };
        text_copy(ret->name, sizeof(ret->name), name + 1);
        return 0;
}

int process_stat_read_thread(uint32_t pid, uint32_t tid, struct process_stat *ret)
{
        return process_stat_read(AT_FDCWD, PATH_FORMAT("/proc/%u/task/%u/stat", pid, tid), ret);
}
