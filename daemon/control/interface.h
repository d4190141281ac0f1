/* The interfaces' descriptions, and the methods of org.varlink.service that hand them out. */
#pragma once

#include "control/call.h"

#define SERVICE_INTERFACE "org.varlink.service"

/* Ends with an entry that has no name. */
extern const struct method service_methods[];

/* NULL if we have no such interface. */
const char *interface_description(const char *name);
bool interface_declares(const char *description, const char *method, const char *parameter);
