/* The pieces that sections are made of, and the kernel's files that fill them. */
#pragma once

#include <perfrec/buffer.h>
#include <perfrec/build-id.h>

#define SYSFS_CPUS "sys/devices/system/cpu"

/* perf works out the size of CPU_TOPOLOGY on the assumption that strings are padded to this. */
#define SECTION_STRING_STEP_BYTES 64U

#define CLOCK_DATA_VERSION 1U
#define COMPRESSED_TYPE_ZSTD 1U
#define UNNAMED_GROUP "{anon_group}"

/* An entry of BUILD_ID. The padded path follows. */
struct build_id_header {
        uint32_t type;
        uint16_t misc, size_bytes;
        int32_t pid;
        uint8_t id[BUILD_ID_MAX_BYTES];
        uint8_t id_bytes, reserved[3];
};

#define BUILD_ID_MISC_HAS_SIZE 0x8000U

/* A u32 count that precedes its items. */
struct section_list {
        struct buffer *section;
        size_t offset;
        uint32_t count;
};

struct section_list section_list_begin(struct buffer *section);
void section_list_count(struct section_list *list);

size_t section_padded_bytes(const char *text);
void section_append_padded(struct buffer *section, const char *text);
/* The padded text, after its length. */
void section_append_string(struct buffer *section, const char *text);

/* Reads a sysfs attribute of any length into the buffer. Returns it without white space at the ends, or NULL. */
const char *attribute_read(int dir_fd, const char *path, struct buffer *text);

#define FIELD_BYTES 256U

/* The value of the first "KEY : VALUE" line with this key. It reads no further, as /proc/cpuinfo is slow. */
int field_read(int dir_fd, const char *path, const char *key, char ret_value[static FIELD_BYTES]);
