/* Tries what the daemon would do, and changes nothing. */
#pragma once

#include "cli.h"
#include "doctor/diagnosis.h"

void probe_symptoms(const struct cli *cli, struct symptoms *ret);
