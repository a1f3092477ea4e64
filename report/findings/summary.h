/* A report's head: its subject, its totals, what was cut, and the verdict with its reasons. */
#pragma once

#include "report/findings/sections.h"

#define REPORT_FORMAT 1

/* Fills report->head. seal is the bundle's hash or NULL. Takes counters, the judge's audit. */
void summary_make(struct report *report, const char *seal, json_t *counters);

/* Adds verdict, reasons and caution to a head that has all else. */
void summary_judge(struct report *report);
