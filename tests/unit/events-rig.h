/* A made-up machine, with sysfs, tracefs and a model of the kernel, and the events that were last asked of it. */
#pragma once

#include "events/event.h"
#include "fake-perf.h"
#include "fixture.h"

#include <perfrec/file.h>

#define PMUS "sys/bus/event_source/devices/"
#define TRACEPOINTS "sys/kernel/tracing/events/"
#define ON_A_MACHINE(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

extern struct tree machine;
extern struct event_request request;
extern struct event_list list;
extern struct strings notes;
extern struct error error;

int set_up(void **state);
int tear_down(void **state);
void add_core_pmu(const char *name, const char *type, const char *cpus);
void make_hybrid(void);

/* NULL asks for the default event. */
int parse(const char *spec);
const struct perf_event_attr *attr_of(const char *spec);
