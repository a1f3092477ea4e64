/* A report as text. All of it is printable ASCII and line feeds. The caller checks the stream. */
#pragma once

#include <stdio.h>

#include "firewall/policy/policy.h"
#include "report/summary/sections.h"

/* One screen, or with all, every row. */
void render_text(const struct report *report, bool all, FILE *out);

/* The most that render_summary writes. */
#define SUMMARY_MAX ((size_t)16 * 1024)

void render_summary(const struct report *report, FILE *out);
void render_json(const struct report *report, FILE *out);
void render_timeline(const struct report *report, FILE *out);
/* A bundle's index without the rows that its manifest gives; at most INDEX_DECODED_MAX bytes. */
void render_index(const struct report *report, FILE *out);
void render_page(const struct report *report, FILE *out);

/* The narrowest policy for what was allowed. policy is what replay_policy gives. */
void render_policy(const struct report *report, const struct policy *policy, FILE *out);

/* Its [gateway] section. */
void render_lists(const struct report *report, const struct policy *policy, const char *listen,
		  FILE *out);

/* Lines of a policy, sorted, from an object of each line to its comment. Releases the object. */
void render_lines(const char *heading, json_t *lines, FILE *out);

/* The lines of the summary that the terminal and the page share, as [label, text] pairs. */
json_t *render_facts(const struct report *report);

/* Where to see a finding: "frame 7", or "blocked; frames 7, 9, 12, ...". The caller frees it. */
char *render_frames(const json_t *finding);

/* A value on one line, escaped as in render_json, and that line's length without its end. */
void render_json_line(const json_t *value, FILE *out);
size_t render_json_size(const json_t *value);

/* "NAME/RUN-ID", or the capture's name. The caller frees it. */
char *render_title(const struct report *report);
