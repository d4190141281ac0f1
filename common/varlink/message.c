#include <perfrec/quantity.h>
#include <perfrec/varlink.h>
#include <sys/socket.h>

#define READ_BYTES (16 * KIB)

DEFINE_CLEANUP(json_tokener *, json_tokener_free)

static void drop_front(struct buffer *buffer, size_t n_bytes)
{
        buffer->size -= n_bytes;
        memmove(buffer->data, buffer->data + n_bytes, buffer->size);
}

int varlink_read(int fd, struct buffer *input)
{
        void *room = buffer_reserve(input, READ_BYTES);
        if (!room)
                return -ENOMEM;

        ssize_t n = read(fd, room, READ_BYTES);
        if (n <= 0)
                return n < 0 ? -errno : -ECONNRESET;
        input->size += (size_t)n;
        return 0;
}

int varlink_write(int fd, struct buffer *output)
{
        if (output->size == 0)
                return 0;

        ssize_t n = send(fd, output->data, output->size, MSG_NOSIGNAL);
        if (n < 0)
                return errno == EAGAIN ? 0 : -errno;
        drop_front(output, (size_t)n);
        return 0;
}

/* Without the NUL; all of the input if that has not come yet. */
static size_t first_message_bytes(const struct buffer *input)
{
        return input->size > 0 ? strnlen((const char *)input->data, input->size) : 0;
}

bool varlink_has_message(const struct buffer *input)
{
        return first_message_bytes(input) < input->size;
}

int varlink_take_message(struct buffer *input, size_t limit_bytes, json_object **ret, struct error *error)
{
        size_t n_bytes = first_message_bytes(input);

        if (n_bytes > limit_bytes)
                return error_set(error, -EMSGSIZE, "A message may be at most %s long", FORMAT_SIZE(limit_bytes));
        if (n_bytes == input->size)
                return 0;

        _cleanup_(json_tokener_freep) json_tokener *tokener = json_tokener_new_ex(VARLINK_DEPTH_MAX);
        if (!tokener)
                return error_no_memory(error);
        json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);

        _cleanup_json_ json_object *message =
                json_tokener_parse_ex(tokener, (const char *)input->data, (int)n_bytes + 1);
        enum json_tokener_error fault = json_tokener_get_error(tokener);
        drop_front(input, n_bytes + 1);
        if (fault == json_tokener_error_depth)
                return error_set(error, -EBADMSG, "A message may be nested at most %d deep", VARLINK_DEPTH_MAX);
        if (fault != json_tokener_success)
                return error_set(error, -EBADMSG, "The message is not JSON: %s", json_tokener_error_desc(fault));
        if (!json_object_is_type(message, json_type_object))
                return error_set(error, -EBADMSG, "The message is not a JSON object");
        *ret = TAKE_PTR(message);
        return 1;
}

int varlink_append_message(struct buffer *output, json_object *message)
{
        const char *text = json_object_to_json_string_ext(message, JSON_C_TO_STRING_NOSLASHESCAPE);

        if (!message || !text)
                return -ENOMEM;
        buffer_append_string(output, text);
        return buffer_status(output);
}

static const struct {
        int code;
        const char *name;
} errors[] = {
        { -EINVAL, CONTROL_INTERFACE ".InvalidRequest" }, { -EPERM, CONTROL_INTERFACE ".PermissionDenied" },
        { -ENOENT, CONTROL_INTERFACE ".NotFound" },       { -EBUSY, CONTROL_INTERFACE ".Busy" },
        { -ETIMEDOUT, CONTROL_INTERFACE ".TimedOut" },
};

const char *varlink_error_name(int code)
{
        for (size_t i = 0; i < ELEMENTSOF(errors); i++)
                if (errors[i].code == code)
                        return errors[i].name;
        return CONTROL_INTERFACE ".Failed";
}

int varlink_error_code(const char *name)
{
        for (size_t i = 0; i < ELEMENTSOF(errors); i++)
                if (streq(errors[i].name, name))
                        return errors[i].code;
        return -EREMOTEIO;
}
