/*
 * The tap of a job under QEMU or libvirt. The job makes it, so that it is contained and recorded
 * before there is a guest, on any kernel, and still there while the results are read.
 */
#pragma once

#include "agent/jobs/slot/slot.h"

/* Both follow from the host, the state folder and the slot. */
struct job_nic {
	char link[INTERFACE_NAME_SIZE];
	char mac[sizeof("52:54:00:00:00:00")]; /* the guest's */
};

struct job_nic job_nic_of(const struct slot *slot);

/* Fails unless it is a Linux bridge that is up. */
must_check int job_bridge_check(const char *bridge, struct err *e);

/* Makes it, up and on the bridge. */
must_check int job_tap_create(const struct slot *slot, const char *bridge, struct err *e);

/* Returns the descriptor that a hypervisor needs, or -1. */
must_check int job_tap_open(const struct slot *slot, struct err *e);

/* It is no error if there is none. */
must_check int job_tap_remove(const struct slot *slot, struct err *e);
