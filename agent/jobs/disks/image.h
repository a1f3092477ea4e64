/*
 * Checking a golden image against its SHA-256. Reading gigabytes would take as long as a job, so a
 * match is remembered for a day, within one boot, and for as long as the image's identity stays.
 */
#pragma once

#include <sys/stat.h>

#include "agent/jobs/slot/slot.h"

struct image {
	int fd; /* -1 while closed */
	struct stat as_checked;
	char format[8]; /* "raw" or "qcow2" */
	uint64_t size;  /* as the guest sees it */
};

/* Opens and checks a file, whose identity is its inode and the time of its last change. */
must_check int image_open(struct image *image, const struct slot *slot, const char *path,
			  const char *sha256, struct err *e);

/* Fails if the file at path is no longer the one that was checked. */
must_check int image_check_unchanged(const struct image *image, const char *path, struct err *e);

/* Makes the slot's overlay on it. */
must_check int image_make_overlay(const struct image *image, const struct slot *slot,
				  const char *path, struct err *e);

/* Checks what the guest sees of a volume that has just been rolled back to the snapshot in
 * identity. */
must_check int image_check_volume(const struct slot *slot, const char *path, const char *identity,
				  const char *sha256, struct err *e);
