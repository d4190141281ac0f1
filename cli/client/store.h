/* The store that a verb reads, and the daemon that writes it. */
#pragma once

#include "cli.h"

/* --store; else the daemon's; else the default. The path is to be freed. */
int client_find_store(const struct cli *cli, char **ret, struct error *error);
/* Has the store's daemon, if there is one, write all up to now. Warns if it cannot. */
bool client_flush(const struct cli *cli, const char *store);
