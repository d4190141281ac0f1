/* Moves code to anonymous pages as its input says, and answers each line with "ok". The code is moved-subject.c,
 * as a program that links this library or as a library that it loads.
 *
 *   load PATH   makes a library the subject          unload   unloads it
 *   mmap        moves all of its text                part     moves one page of it
 *   hugetlb     moves it to a huge page              mremap   moves all, with no record
 *   jit         puts other code in its place         free     unmaps that code
 *   cover PATH  maps a file over its first page      run      faults once in it
 *   fork        does the rest in a child */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define HUGE_PAGE_BYTES ((uintptr_t)2 << 20)

/* Stores a byte at its argument, and returns. */
#if defined(__aarch64__)
static const uint32_t other_code[] = { 0x3900001f, 0xd65f03c0 };
#else
static const uint8_t other_code[] = { 0xc6, 0x07, 0x00, 0xc3 };
#endif

typedef void subject(char *page);
int obey(subject *outer, subject *inner);

struct text {
        uintptr_t address, start, end;
};

static int find_text(struct dl_phdr_info *object, __attribute__((unused)) size_t size, void *context)
{
        uintptr_t page_bytes = (uintptr_t)getpagesize();
        struct text *text = context;

        for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum;
             segment++) {
                uintptr_t start = object->dlpi_addr + segment->p_vaddr;

                if (segment->p_type == PT_LOAD && text->address - start < segment->p_memsz) {
                        text->start = start / page_bytes * page_bytes;
                        text->end = (start + segment->p_memsz + page_bytes - 1) / page_bytes * page_bytes;
                }
        }
        return 0;
}

static char *map_or_exit(uintptr_t address, size_t n_bytes, int flags)
{
        char *memory =
                mmap((void *)address, n_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

        if (memory == MAP_FAILED)
                err(1, "mmap");
        return memory;
}

static void make_code(char *memory, size_t n_bytes)
{
        __builtin___clear_cache(memory, memory + n_bytes);
        if (mprotect(memory, n_bytes, PROT_READ | PROT_EXEC) < 0)
                err(1, "mprotect");
}

static void move(const char *how, struct text text)
{
        uintptr_t part_bytes = !strcmp(how, "part")      ? (uintptr_t)getpagesize()
                               : !strcmp(how, "hugetlb") ? HUGE_PAGE_BYTES
                                                         : 0;
        uintptr_t start = part_bytes > 0 ? text.address / part_bytes * part_bytes : text.start;
        size_t n_bytes = part_bytes ?: text.end - text.start;
        char *copy = memcpy(map_or_exit(0, n_bytes, 0), (void *)start, n_bytes);

        if (!strcmp(how, "mremap")) {
                make_code(copy, n_bytes);
                if (mremap(copy, n_bytes, n_bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED)
                        err(1, "mremap");
                return;
        }

        char *place = map_or_exit(start, n_bytes, MAP_FIXED | (part_bytes == HUGE_PAGE_BYTES ? MAP_HUGETLB : 0));
        (void)madvise(place, n_bytes, MADV_HUGEPAGE);
        make_code(memcpy(place, copy, n_bytes), n_bytes);
}

static void put_other_code(struct text text)
{
        char *place = map_or_exit(text.start, text.end - text.start, MAP_FIXED);

        memcpy((void *)text.address, other_code, sizeof(other_code));
        make_code(place, text.end - text.start);
}

int obey(subject *outer, subject *inner)
{
        struct text text = { .address = (uintptr_t)inner };
        char line[1024], verb[16], path[1000];
        void *library = NULL;

        dl_iterate_phdr(find_text, &text);
        while (dprintf(STDOUT_FILENO, "ok\n") > 0 && fgets(line, sizeof(line), stdin) &&
               sscanf(line, "%15s %999s", verb, path) > 0) {
                if (!strcmp(verb, "load")) {
                        if (!(library = dlopen(path, RTLD_NOW)))
                                errx(1, "%s", dlerror());
                        outer = (subject *)dlsym(library, "moved_outer");
                        text.address = (uintptr_t)dlsym(library, "moved_inner");
                        dl_iterate_phdr(find_text, &text);
                } else if (!strcmp(verb, "unload") && library) {
                        dlclose(library);
                } else if (!strcmp(verb, "jit")) {
                        put_other_code(text);
                        outer = (subject *)text.address;
                } else if (!strcmp(verb, "cover")) {
                        if (mmap((void *)text.start, 1, PROT_READ, MAP_PRIVATE | MAP_FIXED, open(path, O_RDONLY),
                                 0) == MAP_FAILED)
                                err(1, "mmap");
                } else if (!strcmp(verb, "free")) {
                        munmap((void *)text.start, text.end - text.start);
                } else if (!strcmp(verb, "run")) {
                        static char pages[64][65536];
                        static size_t n_used;

                        outer(pages[1 + n_used++ % 63]);
                } else if (!strcmp(verb, "fork")) {
                        if (fork() > 0)
                                return wait(NULL) < 0;
                } else {
                        move(verb, text);
                }
        }
        return 0;
}
