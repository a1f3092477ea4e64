/* One NIC's copy of record.bpf.c in the kernel, with its ring; see capture/inline_ring.h. */
#pragma once

#include <stddef.h>

#include "capture/inline_ring.h"
#include "core/err.h"

struct sock_filter;

struct program_request {
	uint64_t ring_size; /* is rounded down to a power of two */
	uint32_t snaplen;
	const struct sock_filter *filter;
	uint32_t filter_len; /* 0 for none */
	uint32_t recorded_priority;
	int32_t hold_verdict;
};

/* A zeroed struct is one that is not loaded. */
struct inline_program {
	struct bpf_object *object;
	int fd; /* these three belong to the object */
	int ring_fd;
	int state_fd;
	uint32_t id;
	uint64_t ring_size;
	struct inline_state *state; /* it admits nothing until it has a limit */
};

/* Takes tens of milliseconds, and may run in any thread. Close it either way. */
must_check int inline_program_load(struct inline_program *program,
				   const struct program_request *request, struct err *e);

/* A copy that is still attached somewhere holds every frame from now on. */
void inline_program_close(struct inline_program *program);
