/* Each verb has a file of its name. */
#pragma once

#include "cli.h"
