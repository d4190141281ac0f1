/* Where a systemd unit runs. */
#pragma once

#include <perfrec/error.h>

/* Gives the path below the hierarchy's root. Of several units of that name, as in containers and users' managers,
 * it takes the one nearest to the root, and refuses a tie. The name is a full one. */
int unit_cgroup_find(const char *name, char **ret_path, struct error *error);
