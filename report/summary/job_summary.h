/* What a report says of the job that a run was. */
#pragma once

#include "report/summary/sections.h"

/*
 * The manifest's job, or null. One that did not end with its report also has "trouble", a sentence,
 * and the last lines of its console and of the hypervisor's log, as console_end and log_end.
 */
json_t *job_summary_make(const struct report *report);
