/* What on this host would make a run fail, or only seem to work. Only the store's check writes. */
#pragma once

#include "core/config/config.h"
#include "evidence/spool.h"

enum level {
	LEVEL_OK,
	LEVEL_NOTE,    /* worth knowing; it leaves the exit status alone */
	LEVEL_UNKNOWN, /* it could not be checked */
	LEVEL_PROBLEM,
};

struct doctor {
	const struct config *config;
	const struct spool *spool;
	const char *guest; /* that the findings are now about, or NULL */
	json_t *findings;  /* of { level, check, guest, text, remedy } */
	enum status status;
	struct err inline_refusal; /* why this host cannot record in line; no text if it can */
};

/* remedy may be NULL for LEVEL_OK. */
void doctor_say(struct doctor *doctor, enum level level, const char *check, const char *remedy,
		const char *fmt, ...) printf_like(5, 6);

void doctor_check_host(struct doctor *doctor);

/* name is NULL for every guest that has a section or the hook. */
void doctor_check_guests(struct doctor *doctor, const char *name);

/* name is NULL for every [job] section. Returns whether there was one. */
bool doctor_check_jobs(struct doctor *doctor, const char *name);

void doctor_check_backlog(struct doctor *doctor);
void doctor_check_ledger(struct doctor *doctor);
void doctor_check_store(struct doctor *doctor);
