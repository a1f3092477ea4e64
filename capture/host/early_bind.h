/*
 * Binding a passive ring to its tap before whoever makes the tap can send a frame.
 *
 * The kernel announces a link from inside the call that creates it. A listener on another processor
 * needs some 100 µs to wake, and may lose that race. A real-time one on the creator's own processor
 * runs before the call has returned. So while a tap is awaited, each processor has such a thread.
 * The supervisor's loop then handles the same event as it always does, and finds the ring bound.
 */
#pragma once

#include "capture/host/nic.h"

#define EARLY_BIND_THREADS_MAX 64

/* A zeroed struct is not running. */
struct early_bind {
	struct early_thread *threads;
	size_t count;
	int stop;
	uint32_t awaited; /* a bit for each NIC */
};

/* Runs while some passive NIC awaits its link. Without real-time priority it does nothing. */
void early_bind_update(struct early_bind *early, struct nic *nics, uint32_t count);

/* Call before a NIC is closed. */
void early_bind_stop(struct early_bind *early);
