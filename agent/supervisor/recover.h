/* Sealing what a killed run or a power cut left behind. */
#pragma once

#include "agent/host/run_lock.h"
#include "evidence/key.h"

/* Salvages and seals the open bundles of a name whose lock the caller holds. sealed may be NULL. */
must_check int recover_locked(const struct spool *spool, const char *name,
			      const struct run_lock *lock, struct names *sealed, struct err *e);

/* What is known, beyond the supervisor's being dead. */
enum recover_scope {
	RECOVER_ONLY,          /* systemd may be about to restart it */
	RECOVER_RUN_STOPPED,   /* the operator wants no restart */
	RECOVER_GUEST_STOPPED, /* and the hypervisor says that the guest is gone */
};

/* Takes the lock, does the same and retires the dead run's rules, unless the run is alive. */
must_check int recover_guest(const struct spool *spool, const char *name, enum recover_scope scope,
			     struct names *sealed, struct err *e);

/* Every guest but one, in turn. Failures are logged, and stop nothing. */
void recover_others(const struct spool *spool, const char *except);
