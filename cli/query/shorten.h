#pragma once

#include <perfrec/shorten.h>
