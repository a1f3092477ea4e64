/* A sample, and the read-only disk that takes it into the guest: a tar, as docs/jobs.md has it. */
#pragma once

#include "core/config/job_profile.h"
#include "core/digest.h"
#include "core/name.h"

/* By these the guest finds its two disks. */
#define SAMPLE_DISK_SERIAL "tapwitness-sample"
#define RESULTS_DISK_SERIAL "tapwitness-results"

struct sample {
	int fd;
	uint64_t size;
	struct digest sha256;
	char name[NAME_LEN_MAX + 1]; /* in the guest */
};

/*
 * Takes over fd, which must be a plain file within the limit, and hashes it. Close it either way.
 */
must_check int sample_open(struct sample *sample, int fd, const char *path, uint64_t limit,
			   struct err *e);

void sample_close(struct sample *sample);
#define scoped_sample __attribute__((cleanup(sample_close)))

/* Fails if what it has written is no longer what was hashed. */
must_check int sample_disk_write(int disk, const struct sample *sample,
				 const struct job_profile *profile, struct err *e);
