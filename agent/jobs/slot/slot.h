/*
 * A job's place: the lock on its guest's name, and a folder for its disks. The record in that
 * folder is written before anything else exists, and removed after all else is gone. So whoever
 * finds it with the lock free knows what a killed job has left, without that job's configuration.
 */
#pragma once

#include "agent/host/job_lock.h"
#include "core/config/config.h"

#define SLOT_OVERLAY "overlay.qcow2"
#define SLOT_SAMPLE "sample.img"
#define SLOT_RESULTS "results.img"
#define SLOT_SERIAL "serial"
#define SLOT_LOG "hypervisor.log"

/* A zeroed struct may be released. */
struct slot {
	const struct config *config;
	const struct spool *spool;
	char name[NAME_LEN_MAX + 1]; /* of the run, and under Proxmox of the VM */
	struct run_lock lock;
	/*
	 * { job, labels, queued, fingerprint, run }, and what the driver adds; NULL if it is clear.
	 */
	json_t *record;
	json_t *job; /* the manifest's, in the record */
	int log;     /* what the hypervisor and its tools say */
};

/* Returns 1, or 0 if a live job has it, or -1. It has a record if a job has died there. */
must_check int slot_take(struct slot *slot, const struct config *config, const struct spool *spool,
			 const char *name, struct err *e);

/* Takes over the record, and saves it. */
must_check int slot_begin(struct slot *slot, json_t *record, struct err *e);
must_check int slot_save(const struct slot *slot, struct err *e);

/* A file in its folder. The caller frees it. */
char *slot_path(const struct slot *slot, const char *file);

/* Makes a new file there that only root can open, for reading and writing. -1 with e set. */
must_check int slot_make_file(const struct slot *slot, const char *file, struct err *e);

void slot_log(const struct slot *slot, const char *fmt, ...) printf_like(2, 3);

/* Removes its files, the record last. */
must_check int slot_clear(struct slot *slot, struct err *e);

void slot_release(struct slot *slot);
#define scoped_slot __attribute__((cleanup(slot_release)))

/* The record under a name, for those who only look. NULL if there is none. */
json_t *slot_read_record(const struct spool *spool, const char *name);
