#include "verbs.h"

int verb_timeline(_unused_ struct cli *cli, struct error *error)
{
        return error_set(error, -ENOSYS, "timeline is not built yet");
}
