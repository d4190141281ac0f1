/* Each verb has a file of its name. */
#pragma once

#include "cli.h"

verb_function verb_info;
verb_function verb_verify;
verb_function verb_doctor;
verb_function verb_trigger;
