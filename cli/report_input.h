/* What report, export and policy suggest share: finding, checking and describing their input. */
#pragma once

#include "cli/cli.h"
#include "report/report_worker.h"

#define FLAG_BASELINE "baseline", "RUN", "set aside what this clean run or capture also did"
#define FLAG_IGNORE "ignore", "FILE", "set aside the names and addresses listed here"
#define FLAG_GUEST "guest", "ADDR", "in a capture file, the guest's MAC or IP address"
#define FLAG_MAX_UNPACKED "max-unpacked", "SIZE", "let a packed file unpack to this much more"

/* A zeroed struct may be freed. */
struct report_input {
	struct input inputs[INPUTS];
	char *path; /* of the first */
	struct report_request request;
	struct report_result result;
};

/* A sealed bundle is verified first; a broken seal is STATUS_FINDING. No output is set. */
must_check int report_input_open(struct report_input *input, const struct call *call,
				 const char *run, enum report_task task, struct err *e);

/* Fills result, with one output: into the file or, for NULL or "-", standard output. */
must_check int report_input_write(struct report_input *input, enum output output, const char *file,
				  struct err *e);

void report_input_free(struct report_input *input);
#define scoped_report_input __attribute__((cleanup(report_input_free)))
