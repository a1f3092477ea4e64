/* What report, export and policy suggest share: finding, checking and describing their input. */
#pragma once

#include "cli/cli.h"
#include "report/report_worker.h"

#define FLAG_BASELINE                                                                              \
	{                                                                                          \
		"baseline", "RUN", "set aside what this clean run or capture also did"             \
	}
#define FLAG_IGNORE                                                                                \
	{                                                                                          \
		"ignore", "FILE", "set aside the names and addresses listed here"                  \
	}
#define FLAG_GUEST                                                                                 \
	{                                                                                          \
		"guest", "ADDR", "in a capture file, the guest's MAC or IP address"                \
	}
#define FLAG_MAX_UNPACKED                                                                          \
	{                                                                                          \
		"max-unpacked", "SIZE", "let a packed file unpack to this much more"               \
	}

struct inquiry {
	struct exhibit exhibits[EXHIBITS];
	char *path; /* of the first */
	struct commission commission;
};

#define INQUIRY_INIT                                                                               \
	{                                                                                          \
		{                                                                                  \
			{ .fd = -1 },                                                              \
			{                                                                          \
				.fd = -1                                                           \
			}                                                                          \
		}                                                                                  \
	}

/* A sealed bundle is verified first; a broken seal is STATUS_FINDING. No outlet is set. */
must_check int inquiry_open(struct inquiry *inquiry, const struct call *call, const char *run,
			    const char *task, struct err *e);

/* Runs it with one outlet, into the file or, for NULL or "-", standard output. */
json_t *inquiry_write(struct inquiry *inquiry, enum outlet outlet, const char *file, struct err *e);

void inquiry_free(struct inquiry *inquiry);
#define scoped_inquiry __attribute__((cleanup(inquiry_free)))
