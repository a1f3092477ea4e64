/*
 * The scheduling of the supervisor's threads. Each function acts on the calling thread, and neither
 * children nor new threads inherit anything. Where the host refuses, things are only slower.
 *
 * The time from a tap's creation to the bind is a race with the guest, which an ordinary process
 * loses on a busy host, and a tap can be made again at any moment. So the main loop waits at
 * real-time priority. Work that takes long would starve other guests' recorders, and runs without.
 */
#pragma once

/* The numbers are those of SCHED_FIFO. */
enum priority {
	PRIORITY_ORDINARY,
	PRIORITY_TAPS,
	PRIORITY_LEASE,
};

/* Returns the priority that the thread had. */
enum priority priority_set(enum priority priority);

void priority_restore(const enum priority *former);

/* The rest of the block runs at that priority. */
#define WITH_PRIORITY(wanted)                                                                      \
	__attribute__((cleanup(priority_restore), unused)) const enum priority former_priority =   \
		priority_set(wanted)
