#include "verbs.h"

int verb_top(_unused_ struct cli *cli, struct error *error)
{
        return error_set(error, -ENOSYS, "top is not built yet");
}
