/* Each verb has a file of its name. What it needs beyond that is in the folders. */
#pragma once

#include "cli.h"

verb_function verb_capture;
verb_function verb_doctor;
verb_function verb_dump;
verb_function verb_export;
verb_function verb_flamegraph;
verb_function verb_info;
verb_function verb_list;
verb_function verb_metrics;
verb_function verb_report;
verb_function verb_ship;
verb_function verb_status;
verb_function verb_timeline;
verb_function verb_top;
verb_function verb_trigger;
verb_function verb_verify;
verb_function verb_waits;
verb_function verb_pause, verb_reload, verb_resume, verb_rotate; /* in orders.c */
