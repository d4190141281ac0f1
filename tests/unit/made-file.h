/* Made-up recordings to write, what comes back from them, and a disk that fails on request.
 * Link with --wrap=pwrite64. */
#pragma once

#include "fixture.h"

#include <perfrec/accounts.h>
#include <perfrec/description.h>

#define MADE_BOOT_ID "0123456789abcdef0123456789abcdef"
#define MADE_START ((struct clock_pair){ UINT64_C(1798218252123456789), 1000 })
#define MADE_NAME "20261225T170412.123456Z.perf.data"
/* Sample number N, from 0, has this time. */
#define MADE_TIME_NS(number) (2000 + (uint64_t)(number))

struct description *made_description(int32_t compression_level);
/* Appends numbered samples and their account. Each has so many bytes of noise, which do not compress. */
void made_samples(struct buffer *records, uint64_t first, uint64_t count, size_t noise_bytes);
void made_mapping(struct buffer *records, const char *path, const struct build_id *id);

struct content {
        uint64_t n_samples, n_rounds;
        struct account_row accounts;
        struct strings facts;
        struct feature_set features;
};

/* Fails the test unless the file reads to its end, with samples numbered without a gap from the first. */
struct content content_read(int dir_fd, const char *path, uint64_t first);
uint64_t content_count(int dir_fd, const char *path, uint64_t first);
void content_done(struct content *content);

/* Called before each pwrite() of the program. It returns how many bytes to write, or a negative errno. */
typedef ssize_t disk_hook(int fd, size_t n_bytes, uint64_t offset);
void disk_set_hook(disk_hook *hook);
