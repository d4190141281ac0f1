/* Inserts through ClickHouse's HTTP interface. */
#pragma once

#include "ship/config.h"

#include <perfrec/buffer.h>

/* For the keys' setters. */
int clickhouse_check_url(const char *url, struct error *error);
int clickhouse_check_table(const char *table, struct error *error);

/* The rows are JSON lines, in one or more gzip members. Returns 0 only when the shards have stored them all. */
int clickhouse_insert(const struct ship_config *config, const struct buffer *rows, struct error *error);
