/* One probe over an ordinary socket, and what it heard. */
#pragma once

#include <poll.h>

#include "selfcheck/guest/link_probe.h"

enum probe_response {
	HEARD_NOTHING, /* so far */
	HEARD_ANSWER,
	HEARD_REFUSAL,     /* from the address itself: a reset, or "port unreachable" */
	HEARD_THIRD_PARTY, /* an ICMP error from someone on the way */
	HEARD_PROXY_DENY,
	HEARD_PROXY_FAIL,
	HEARD_NOT_SENT,
	HEARD_NO_ROUTER, /* not sent, since its next hop never answered */
	HEARD_ITSELF,    /* not sent, since the address is the guest's own */
};

struct probing {
	const struct plan *plan;
	const struct probe *probe;
	int fd; /* -1 once it is settled */
	uint16_t tag;
	bool raw;
	bool connected;
	char status_line[16];
	size_t status_len;
	char head[512]; /* for PROBE_CAUGHT, with status_len */
	enum probe_response heard;
	char detail[160];
	struct link_probe link; /* for PLAN_LINK_TARGET */
};

void probing_start(struct probing *probing, const struct plan *plan, size_t number);

/* Sends a datagram again. The kernel repeats a SYN. */
void probing_repeat(struct probing *probing);

/* When the time is up. Silence stays HEARD_NOTHING only if the probe had a way out. */
void probing_finish(struct probing *probing);

struct pollfd probing_wait(const struct probing *probing);
void probing_ready(struct probing *probing, short events);
