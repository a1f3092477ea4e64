/* What a job asks of each hypervisor. */
#pragma once

#include "agent/hypervisor/hook.h"
#include "agent/jobs/disks/image.h"

/* A job's guest. After a job has died, only the slot is known. */
struct job_guest {
	struct slot *slot;
	const struct job_profile *profile;
	const struct config *run_config; /* has the run's settings, whatever the guest is called */
	struct hook hook;                /* the run that is to be armed */
	struct image image;              /* unless it is Proxmox's */
	struct {
		struct names argv;
		int *fds;
		size_t fd_count;
		pid_t pid; /* 0 unless it runs */
	} qemu;
};

struct driver {
	/* Whether a guest whose slot is free can be used. May be NULL. */
	bool (*is_idle)(const struct slot *slot);
	/* Checks the image, gives the guest its disks, and fills hook. The slot has the other two
	 * disks. */
	int (*prepare)(struct job_guest *guest, struct err *e);
	int (*start)(struct job_guest *guest, struct err *e);
	/* Returns 1 while it runs, 0 once it has stopped, and -1 if the hypervisor failed. */
	int (*poll)(struct job_guest *guest, struct err *e);
	/* These two may come after any step, and come again. The second follows the seal. */
	int (*stop)(struct job_guest *guest, struct err *e);
	int (*clean)(struct job_guest *guest, struct err *e);
};

extern const struct driver qemu_driver, libvirt_driver, proxmox_driver;
