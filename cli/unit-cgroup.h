/* Where a systemd unit runs. */
#pragma once

#include <perfrec/error.h>

/* Gives the path below the hierarchy's root. Of several units of that name, as in containers and users' managers,
 * it takes the one nearest to the root, and refuses a tie. A name with no type is that of a service. */
int unit_cgroup_find(const char *unit, char **ret_path, struct error *error);
