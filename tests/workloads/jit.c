/* A JIT that does as its input says, and answers each line with "ok". It has 16 slots for code.
 *
 *   map SLOT NAME   appends to perf-PID.map      dump FOLDER      starts a jitdump
 *   load SLOT NAME  writes a jitdump record      move SLOT SLOT   the same, for the last code loaded
 *   run SLOT        faults once in that slot     exec             starts again, with the slots where they were
 *   share NAME      puts the slots into a memfd */
#include "workload.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>

#define SLOTS_START UINT64_C(0x20000000)
#define SLOT_BYTES UINT64_C(64)
#define PAGE_BYTES 65536U

/* Stores a byte at its argument, and returns. */
#if defined(__aarch64__)
static const uint32_t code[] = { 0x3900001f, 0xd65f03c0 };
#else
static const uint8_t code[] = { 0xc6, 0x07, 0x00, 0xc3 };
#endif

static void *map_or_exit(uint64_t address, int prot, int flags, int fd)
{
        void *memory = mmap((void *)(uintptr_t)address, PAGE_BYTES, prot, MAP_PRIVATE | flags, fd, 0);

        if (memory == MAP_FAILED)
                err(1, "mmap");
        return memory;
}

static int open_or_exit(const char *folder, const char *prefix, const char *suffix)
{
        char path[PATH_MAX];

        snprintf(path, sizeof(path), "%s/%s-%d.%s", folder, prefix, getpid(), suffix);
        int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        if (fd < 0)
                err(1, "%s", path);
        return fd;
}

static void write_or_exit(int fd, const void *bytes, size_t n_bytes)
{
        if (write(fd, bytes, n_bytes) != (ssize_t)n_bytes)
                err(1, "write");
}

static uint64_t address_of(const char *slot)
{
        return SLOTS_START + number_or_exit(slot) * SLOT_BYTES;
}

static int start_dump(const char *folder)
{
        const uint32_t header[10] = { 0x4a695444, 1, sizeof(header), 0, 0, (uint32_t)getpid() };
        int fd = open_or_exit(folder, "jit", "dump");

        write_or_exit(fd, header, sizeof(header));
        map_or_exit(0, PROT_READ | PROT_EXEC, 0, fd);
        return fd;
}

static void write_record(int fd, uint32_t type, const uint64_t *fields, size_t n_bytes, const char *name)
{
        size_t name_bytes = name ? strlen(name) + 1 + SLOT_BYTES : 0;
        struct {
                uint32_t type, size;
                uint64_t time_ns;
                uint32_t pid, tid;
        } head = { type, (uint32_t)(sizeof(head) + n_bytes + name_bytes), clock_now_ns(), 0, 0 };

        write_or_exit(fd, &head, sizeof(head));
        write_or_exit(fd, fields, n_bytes);
        if (name) {
                write_or_exit(fd, name, strlen(name) + 1);
                write_or_exit(fd, (void *)(uintptr_t)SLOTS_START, SLOT_BYTES);
        }
}

static void share(char *slots, const char *name)
{
        _cleanup_close_ int fd = memfd_create(name, MFD_CLOEXEC);

        write_or_exit(fd, slots, PAGE_BYTES);
        if (mmap(slots, PAGE_BYTES, PROT_READ | PROT_EXEC, MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) ==
            MAP_FAILED)
                err(1, "mmap");
}

int main(__attribute__((unused)) int argc, char **argv)
{
        char *slots = map_or_exit(SLOTS_START, PROT_READ | PROT_WRITE | PROT_EXEC,
                                  MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1);
        char line[1024], verb[16], first[512], second[256];
        uint64_t index = 0;
        int dump_fd = -1;

        for (size_t i = 0; i < 16; i++)
                memcpy(slots + i * SLOT_BYTES, code, sizeof(code));
        __builtin___clear_cache(slots, slots + PAGE_BYTES);

        while (dprintf(STDOUT_FILENO, "ok\n") > 0 && fgets(line, sizeof(line), stdin) &&
               sscanf(line, "%15s %511s %255s", verb, first, second) > 0) {
                if (streq(verb, "map")) {
                        _cleanup_close_ int fd = open_or_exit("/tmp", "perf", "map");
                        dprintf(fd, "%llx 40 %s\n", (unsigned long long)address_of(first), second);
                } else if (streq(verb, "dump")) {
                        dump_fd = start_dump(first);
                } else if (streq(verb, "load")) {
                        const uint64_t fields[] = { address_of(first), address_of(first), SLOT_BYTES, ++index };
                        write_record(dump_fd, 0, fields, sizeof(fields), second);
                } else if (streq(verb, "move")) {
                        const uint64_t fields[] = { address_of(second), address_of(first), address_of(second),
                                                    SLOT_BYTES, index };
                        write_record(dump_fd, 1, fields, sizeof(fields), NULL);
                } else if (streq(verb, "share")) {
                        share(slots, first);
                } else if (streq(verb, "run")) {
                        ((void (*)(void *))(uintptr_t)address_of(first))(
                                map_or_exit(0, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1));
                } else {
                        execv(argv[0], argv);
                        err(1, "exec");
                }
        }
        return 0;
}
