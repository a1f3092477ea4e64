/*
 * One run: its parts, and what holds for all of them together. No part knows of the run, or calls
 * into it. supervisor.c, the requests, rollover.c and backup_start.c stand above it, and drive
 * them.
 */
#pragma once

#include "agent/host/command.h"
#include "agent/supervisor/capture_mode.h"
#include "agent/supervisor/containment.h"
#include "agent/supervisor/control.h"
#include "agent/supervisor/definition_watch.h"
#include "agent/supervisor/disk_share.h"
#include "agent/supervisor/hotplug.h"
#include "agent/supervisor/recorder_process.h"
#include "evidence/key.h"

enum end_reason {
	END_NONE,
	END_INTERFACE_GONE,
	END_DEADLINE,
	END_STOP,
	END_SIGNAL,
	END_COMMAND_EXIT,
	END_JOB,
	/* From here on, the run has failed. */
	END_NO_INTERFACE,
	END_COMMAND_FAILED,
	END_RECORDER_FAILED,
	END_FIREWALL_FAILED,
	END_JOB_FAILED,
};

struct run {
	struct spec *spec;
	const struct spool *spool;
	struct run_lock lock;
	EVP_PKEY *key;
	bool ledger_is_unsynced; /* from the armed line to the next checkpoint */
	struct disk_share disk;
	struct loop loop;
	int signals;
	struct watch signals_watch;
	struct bundle bundle;   /* the open one; a rollover replaces it in place */
	struct bundle previous; /* until the gateway lets go of it, and it is sealed */
	bool previous_failed;
	json_t *rollover_request; /* that the rollover under way serves, or NULL */
	struct capture_setup capture;
	struct inputs inputs;
	struct recording recording;
	struct containment containment;
	struct hotplug hotplug;
	struct definition_watch definition;
	struct control control;
	struct command command;
	enum end_reason end;
	bool failed;               /* whatever ended it */
	enum completeness earlier; /* the worst of the bundles that it has rolled over from */
	/* Steady times. */
	int64_t armed_at;
	int64_t timeout_from; /* the same, but kept when systemd restarts the supervisor */
	int64_t tick_at;
	int64_t checkpoint_at;
	int64_t bundle_since;
	int64_t rollover_retry_at;
	uint64_t ticks;
	int64_t clock_offset; /* wall minus steady, to notice a step */
};

/* Asks the run to end. The first reason stands, unless a failure follows it. */
void run_end(struct run *run, enum end_reason reason);
const char *run_end_name(const struct run *run);

/* Brings the open bundle's manifest up to date, and with run_save also its journal. */
void run_describe(struct run *run);
must_check int run_save(struct run *run, struct err *e);

/* Call it after a change to the spec, so that a supervisor which systemd restarts has that too. */
void run_save_spec(const struct run *run);

/* Tells the recorder and the gateway how much of the disk is left to them. */
void run_share_disk(struct run *run);
