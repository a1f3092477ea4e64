/*
 * The analyst's tasks, which join the report with the firewall's referee. A job's "task" is one of
 * text, json, html, jsonl, policy, export, pcap and confirm. It may have all, class, guest,
 * ignore[] and max_unpacked, and to confirm, plan and json.
 */
#pragma once

#include <stdio.h>

#include "core/units.h"
#include "evidence/input_reader.h"
#include "report/report_worker.h"

#define PAGE_ROWS_MAX 2000
#define EXPORT_PCAP_MAX (64 * MIB)

struct analysis {
	const json_t *job;
	struct input_reader readers[INPUTS];
	bool has_baseline;
	const char *seal;
	FILE *outputs[OUTPUTS];
};

/* Returns { verdict, codes{}, new_hosts, totals, counters, left_out[] } or part of it, or NULL. */
json_t *analysis_run(const struct analysis *analysis, struct err *e);
