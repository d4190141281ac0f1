#include "section.h"

#include <perfrec/file.h>
#include <perfrec/quantity.h>
#include <perfrec/text.h>

/* Room for a list that names every other CPU of the largest machine. */
#define ATTRIBUTE_MAX_BYTES (64 * KIB)

struct section_list section_list_begin(struct buffer *section)
{
        struct section_list list = { .section = section, .offset = section->size };

        buffer_append_u32(section, 0);
        return list;
}

void section_list_count(struct section_list *list)
{
        list->count++;
        buffer_patch(list->section, list->offset, &list->count, sizeof(list->count));
}

size_t section_padded_bytes(const char *text)
{
        return ALIGN_TO(strlen(text) + 1, SECTION_STRING_STEP_BYTES);
}

void section_append_padded(struct buffer *section, const char *text)
{
        size_t length = strlen(text);

        buffer_append(section, text, length);
        buffer_append_zeroes(section, section_padded_bytes(text) - length);
}

void section_append_string(struct buffer *section, const char *text)
{
        buffer_append_u32(section, (uint32_t)section_padded_bytes(text));
        section_append_padded(section, text);
}

const char *attribute_read(int dir_fd, const char *path, struct buffer *text)
{
        buffer_clear(text);
        return file_read(dir_fd, path, ATTRIBUTE_MAX_BYTES, text) < 0 ? NULL : text_strip((char *)text->data);
}

int field_read(int dir_fd, const char *path, const char *key, char ret_value[static FIELD_BYTES])
{
        _cleanup_free_ char *line = NULL;
        size_t capacity = 0;

        _cleanup_(fclosep) FILE *file = file_open_stream(dir_fd, path);
        if (!file)
                return -errno;

        while (getline(&line, &capacity, file) >= 0) {
                char *value = line;
                char *name = strsep(&value, ":");

                if (value && streq(text_strip(name), key)) {
                        text_copy(ret_value, FIELD_BYTES, text_strip(value));
                        return 0;
                }
        }
        return -ENODATA;
}
