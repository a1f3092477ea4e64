/* A [job NAME] section, but for the run's settings in it. Durations are nanoseconds. */
#pragma once

#include "core/config/settings.h"
#include "core/io.h"
#include "core/units.h"

#define JOB_PARALLEL_MAX 64
#define JOB_RESULTS_MAX GIB

enum job_hypervisor {
	JOB_QEMU,
	JOB_LIBVIRT,
	JOB_PROXMOX,
};

enum job_accel {
	JOB_KVM,
	JOB_TCG,
};

/* A text that has no default is NULL unless it is set. */
struct job_profile {
	enum job_hypervisor hypervisor;
	char *image_sha256;
	char *command;
	int64_t timeout;
	int64_t command_timeout;
	char *ip; /* "dhcp", or the first guest's address */
	uint64_t sample_size;
	uint64_t results_size;

	/* For QEMU and libvirt. */
	char *image;
	char *bridge;
	enum job_accel accel;
	uint64_t memory;
	uint64_t cpus;
	char *kernel;
	char *initrd;
	char *cmdline;

	/* For Proxmox. */
	struct names guests;
	char *snapshot;
	char *disk;

	uint64_t parallel;
	char *queue;
	uint64_t queue_limit;
	struct names samples;
};

extern const struct setting job_settings[];
extern const char *const job_hypervisor_names[];

void job_profile_init(struct job_profile *profile);

/* Whether a setting of a run may stand in the section. The job itself sets the others. */
bool job_profile_takes(const struct setting *setting);

/* Checks a filled section as a whole, and gives it the defaults that follow from the rest. */
must_check int job_profile_check(struct job_profile *profile, const char *name, struct err *e);

/* How many guests it has to choose from. */
size_t job_profile_guest_count(const struct job_profile *profile);

/* The ip of the guest with that number, from 0, or NULL. The caller frees it. */
char *job_profile_ip(const struct job_profile *profile, size_t number);

void job_profile_free(struct job_profile *profile);
