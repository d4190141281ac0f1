#include "ship/status.h"

#include <perfrec/file.h>
#include <perfrec/json.h>
#include <perfrec/store.h>
#include <perfrec/text.h>
#include <stddef.h>

#define STATUS_MAX_BYTES (1U << 20)
#define NUMBER(field)                                                                                              \
        {                                                                                                          \
#field, offsetof(struct ship_target_status, field)                                                 \
        }

static const struct {
        const char *name;
        size_t offset;
} numbers[] = {
        NUMBER(updated_wall_ns), NUMBER(backlog_files), NUMBER(backlog_bytes),   NUMBER(oldest_wall_ns),
        NUMBER(sent_files),      NUMBER(sent_bytes),    NUMBER(sent_symbols),    NUMBER(deleted_unsent_files),
        NUMBER(skipped_files),   NUMBER(failures),      NUMBER(success_wall_ns),
};

int ship_status_read(const char *state_path, struct ship_status *ret, struct error *error)
{
        const char *path = PATH_FORMAT("%s/" SHIP_STATUS_NAME, state_path);
        _cleanup_(buffer_done) struct buffer text = { 0 };

        int r = file_read(AT_FDCWD, path, STATUS_MAX_BYTES, &text);
        if (r < 0)
                return error_set(error, r, "Cannot read %s: %m", path);

        _cleanup_json_ json_object *root = json_tokener_parse((const char *)text.data);
        if (json_get_u64(root, "version") != SHIP_STATUS_VERSION)
                return error_set(error, -EBADMSG, "%s is damaged, or of another version", path);

        *ret = (struct ship_status){ 0 };
        JSON_FOREACH(object, json_object_object_get(root, "targets"))
        {
                if (ret->n_targets == SHIP_TARGETS_MAX)
                        break;

                struct ship_target_status *target = &ret->targets[ret->n_targets++];
                text_copy(target->name, sizeof(target->name), json_get_text(object, "name"));
                text_copy(target->error, sizeof(target->error), json_get_text(object, "error"));
                for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
                        *(uint64_t *)((char *)target + numbers[i].offset) = json_get_u64(object, numbers[i].name);
        }
        return 0;
}

int ship_status_write(const char *state_path, const struct ship_status *status, struct error *error)
{
        const char *path = PATH_FORMAT("%s/" SHIP_STATUS_NAME, state_path);
        _cleanup_json_ json_object *root = json_object_new_object();

        json_set_u64(root, "version", SHIP_STATUS_VERSION);
        json_object *targets = json_set(root, "targets", json_object_new_array());
        for (const struct ship_target_status *target = status->targets;
             target < status->targets + status->n_targets; target++) {
                json_object *object = json_append(targets, json_object_new_object());

                json_set_text(object, "name", target->name);
                for (size_t i = 0; i < ELEMENTSOF(numbers); i++)
                        json_set_u64(object, numbers[i].name,
                                     *(const uint64_t *)((const char *)target + numbers[i].offset));
                json_set_text(object, "error", target->error);
        }

        const char *text = json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY);
        int r = text ? file_replace(path, text, strlen(text), STORE_FILE_MODE) : -ENOMEM;
        return r < 0 ? error_set(error, r, "Cannot write %s: %m", path) : 0;
}
