/*
 * Findings: what the guest did, in plain sentences. Each detector reads the finished tables and
 * adds those of its kinds. docs/findings.md gives the thresholds; change them together.
 */
#pragma once

#include "firewall/policy/policy.h"
#include "report/tables/tables.h"

#define FINDINGS_OF_A_KIND_MAX 50
#define FINDING_FRAMES_MAX 20

/* In the order shown: what left or came in first, and probes last. */
enum finding_kind {
	FINDING_UPLOAD,
	FINDING_DOWNLOAD,
	FINDING_BEACON,
	FINDING_UNUSUAL_PORT,
	FINDING_TUNNEL,
	FINDING_DNS_TUNNEL,
	FINDING_NAME_MISMATCH,
	FINDING_BARE_ADDRESS,
	FINDING_UNRESOLVED_NAMES,
	FINDING_OTHER_RESOLVER,
	FINDING_MAIL,
	FINDING_SCAN,
	FINDING_KINDS,
};

/* Zero it, and set the first four. */
struct findings {
	struct tables *tables;
	const struct policy *policy;  /* the last in force */
	const json_t *manifest;       /* NULL for a capture file */
	const struct map *known;      /* a baseline's subjects, or NULL */
	json_t *lists[FINDING_KINDS]; /* as docs/report.schema.json describes them; may be NULL */
	json_t *scan_rows;            /* for each scan, a row in place of its destinations */
	struct map subjects;          /* to the finding's size */
	uint64_t count;               /* also of those past a list's limit */
	uint64_t passed;              /* those of them that were not wholly blocked */
	uint64_t set_aside;
};

void findings_free(struct findings *findings);

const char *finding_kind_name(enum finding_kind kind);

/* All of them in one array. */
json_t *findings_list(const struct findings *findings);

/* The frames that a finding points to. A zeroed struct has none. */
struct frames_cited {
	uint64_t numbers[FINDING_FRAMES_MAX]; /* the lowest, in order */
	size_t count;
	int64_t first;
	int64_t last;
	bool any;
	bool passed; /* some of it was not blocked */
};

void cite(struct frames_cited *cited, const struct seen *seen, bool passed);
void cite_destination(struct frames_cited *cited, const struct destination *destination);
void cite_observation(struct frames_cited *cited, const struct observation *observation);

struct finding {
	enum finding_kind kind;
	const struct frames_cited *cited;
	const struct destination *where; /* or NULL */
	const char *name;                /* NULL for that of where */
	/*
	 * Of those with one kind and subject only the first is kept, and none if the baseline had
	 * one. With NULL, the detector leaves out what the baseline explains.
	 */
	const char *subject;
	uint64_t size; /* or 0. A baseline explains up to twice its own */
};

/* The sentence starts with a verb, whose subject is the guest. Returns whether it counts. */
bool findings_add(struct findings *findings, const struct finding *finding, const char *fmt, ...)
	printf_like(3, 4);

/* Whether it is the guest's doing, and neither noise, excused nor in an ignore list. */
bool findings_may_cite(const struct findings *findings, const struct destination *destination);

/* Whether it is a call to the guest that no rule of the operator's invited, as with no policy. */
bool findings_may_cite_call(const struct findings *findings, const struct destination *destination);

struct host_text {
	char text[400];
};

/* "a.example (192.0.2.1)", or the address alone. */
struct host_text host_text_of(const struct destination *destination);

/* Its true name or else its address, for a subject. */
struct host_text host_subject_of(const struct destination *destination);

/* The rule that allowed it, if that is one of the policy's `allow` lines. */
bool pinhole_of(const struct destination *destination, struct rule_text *pinhole);

/* Whether the input may begin in the middle of what the guest was doing. */
bool findings_begin_midway(const struct findings *findings);
