#include "cli.h"

int flag_set_true(void *context, __attribute__((unused)) const struct flag *flag,
                  __attribute__((unused)) const char *value, __attribute__((unused)) struct error *error)
{
        *(bool *)context = true;
        return 0;
}

int flag_set_text(void *context, __attribute__((unused)) const struct flag *flag, const char *value,
                  struct error *error)
{
        if (*value == '\0')
                return error_set(error, -EINVAL, "the value is empty");
        *(const char **)context = value;
        return 0;
}

static int take_socket(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct cli *)context)->socket_path, flag, value, error);
}

static int take_store(void *context, const struct flag *flag, const char *value, struct error *error)
{
        return flag_set_text(&((struct cli *)context)->store_path, flag, value, error);
}

const struct flag cli_flags[] = {
        { "socket", 0, "PATH", "the daemon's control socket", take_socket },
        { "store", 0, "DIR", "the folder of recordings", take_store },
        { 0 },
};
