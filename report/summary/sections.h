/* The tables as they are shown: sections, whose rows become JSON one at a time. Every renderer
 * reads these. */
#pragma once

#include "report/tables/add.h"

struct findings;

enum cell {
	CELL_TEXT,
	CELL_NUMBER,
	CELL_BYTES,
	CELL_TIME,
};

struct column {
	const char *key; /* NULL ends a list */
	const char *title;
	enum cell cell;
	bool brief;  /* also in a terminal */
	bool sparse; /* but there only if some row fills it */
};

enum section_id {
	SECTION_HOSTS,
	SECTION_GATEWAY,
	SECTION_DESTINATIONS,
	SECTION_SCANS,
	SECTION_QUESTIONS,
	SECTION_ANSWERS,
	SECTION_TLS,
	SECTION_HTTP,
	SECTION_CONSOLE,
	SECTION_ROUTINE,
	SECTION_TIMELINE,
	SECTIONS,
};

struct section {
	const char *key;
	const char *title;
	const struct column *columns;
	json_t *(*describe)(const struct input_reader *input, const void *row);
	const void **rows;
	size_t count;
	size_t ignored; /* rows that are not among them */
};

/* With no rows. */
extern const struct section section_layouts[SECTIONS];

struct report {
	const struct input_reader *input;
	const struct tables *tables;
	const struct findings *findings;
	struct section sections[SECTIONS];
	size_t row_limit;  /* for each section */
	const char *class; /* the only one that is shown, or NULL */
	json_t *head;      /* everything but the sections; see summary.h */
};

/* Borrows both. Sorts the tables' events. */
void report_init(struct report *report, const struct input_reader *input,
		 const struct findings *findings, size_t row_limit);
void report_free(struct report *report);

/*
 * For people: takes out the destinations that a scan's row stands for, and with without_hosts also
 * those that a host's row or the gateway's does.
 */
void report_fold(struct report *report, bool without_hosts);

static inline size_t report_shown(const struct report *report, const struct section *section)
{
	return section->count < report->row_limit ? section->count : report->row_limit;
}

/* What one item is called of the list that has this key in the JSON. Its plural takes an s. */
const char *report_noun(const char *key);

/* For people, as printable ASCII. The caller frees it. */
char *report_cell(const json_t *row, const struct column *column);

/* Escapes what is not printable ASCII, and leaves what is escaped already. The caller frees it. */
char *report_plain(const char *text);
