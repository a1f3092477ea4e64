/*
 * The thread that keeps the lease, so that nothing which the main loop does or waits for can delay
 * a renewal or a cut. It never touches the disk, the log or the bundle.
 *
 * The main loop posts the terms, and collects the changes to write them down. What cannot wait for
 * the main loop, the thread watches itself: the recorder's counters, its exit, the run's deadline,
 * and host addresses that the rules do not deny yet. Their lock is never held across a wait. A
 * forked child has no such thread, and must call none of this.
 */
#pragma once

#include "agent/supervisor/lease.h"
#include "core/loop.h"
#include "core/process/child.h"

struct lease_thread;

/*
 * Starts with no lease. It wakes the loop when there is something to collect. The arguments must
 * outlive it. NULL with e set.
 */
struct lease_thread *lease_thread_start(const struct enforcer *enforcer,
					const struct shared_counters *shared,
					const struct loop *loop, struct err *e);

/* Leaves the lease to run out, and sets *thread to NULL, which it may be already. */
void lease_thread_stop(struct lease_thread **thread);

/*
 * Returns once the kernel goes by these terms and this recorder, which is at once if they are the
 * same as before. An error is that of any change to the lease since the last call.
 */
must_check int lease_thread_post(struct lease_thread *thread, const struct lease_terms *terms,
				 const struct child *recorder, struct err *e);

/* The lease's set is gone or about to go. Returns once the thread leaves it alone, until a post. */
void lease_thread_forget(struct lease_thread *thread);

/* The rules deny these, which were the host's prefixes at that steady time. */
void lease_thread_note_host(struct lease_thread *thread, const struct prefixes *host, int64_t at);

/* Gives the changes since the last call, whose items the caller frees, and the lease after them. */
struct lease_changes lease_thread_collect(struct lease_thread *thread, struct lease *lease);
