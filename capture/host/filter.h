/* Capture filters, compiled by libpcap for the kernel to run. */
#pragma once

#include "core/address.h"

struct sock_filter;

struct filter {
	struct sock_filter *code;
	unsigned short len;
};

/* Keeps frames to or from mac that match expression. Either may be NULL. */
must_check int filter_compile(struct filter *filter, const char *expression, const struct mac *mac,
			      uint32_t snaplen, struct err *e);
void filter_free(struct filter *filter);
