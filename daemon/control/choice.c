#include "control/choice.h"

int choice_read(const struct roster *roster, json_object *parameters, struct strings *names, struct error *error)
{
        int r = json_read_texts(parameters, "recordings", names, error);
        if (r < 0)
                return r;
        if (names->count > RECORDINGS_MAX)
                return error_set(error, -EINVAL, "At most %u recordings can be named", RECORDINGS_MAX);
        ARRAY_FOREACH(name, names)
                if (!roster_find(roster, *name))
                        return error_set(error, -ENOENT, "There is no recording named '%s'", *name);
        return 0;
}

bool choice_includes(const struct strings *names, const struct recording *recording)
{
        return recording_is_running(recording) && !recording->is_capture &&
               (names->count == 0 || strings_contain(names, recording->name));
}

int choice_apply(const struct roster *roster, const struct strings *names, recording_action *act,
                 struct error *error)
{
        int result = 0;

        ARRAY_FOREACH(recording, &roster->recordings) {
                int r = choice_includes(names, *recording) ? act(*recording, error) : 0;
                if (r < 0)
                        result = error_prefix(error, r, "%s", (*recording)->name);
        }
        return result;
}
