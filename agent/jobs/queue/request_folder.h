/*
 * A profile's folder of requests, in which callers who are not trusted may write. A request is an
 * empty file, <sha256>.request, and its name is all that is ever read of it. It stays until its job
 * is on record, so that it outlives a crash and still triggers the path unit.
 */
#pragma once

#include "core/config/config.h"
#include "core/digest.h"
#include "evidence/spool.h"

#define REQUEST_SUFFIX ".request"

struct job_request {
	struct digest sample;
	int64_t time;
};

struct request_folder {
	const struct config_job *section;
	char *path; /* NULL while closed */
	int dir;
	struct job_request *waiting; /* oldest first; at most queue_limit */
	size_t count;
	uint64_t refused; /* since it was opened */
};

/* The default folder is made if it is missing. Close it either way. */
must_check int request_folder_open(struct request_folder *folder, const struct spool *spool,
				   const struct config_job *section, struct err *e);
void request_folder_close(struct request_folder *folder);
#define scoped_request_folder __attribute__((cleanup(request_folder_close)))

/* Fills waiting, and changes nothing. */
must_check int request_folder_list(struct request_folder *folder, struct err *e);

/*
 * Brings waiting up to date, and removes what is no request, or one too many. The first few of
 * those are added to refusals, as entries of the history.
 */
must_check int request_folder_sort_out(struct request_folder *folder, json_t *refusals,
				       struct err *e);

/* A full queue is STATUS_LATER. It is no error if the request is there already. */
must_check int request_folder_add(struct request_folder *folder, const struct digest *sample,
				  struct err *e);

must_check int request_folder_remove(const struct request_folder *folder,
				     const struct digest *sample, struct err *e);
