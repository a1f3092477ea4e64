/* Finds where a server's response ends. Its bytes go to the guest as they came. */
#pragma once

#include "decode/http_message.h"

struct response {
	struct http_message message;
	bool bodiless;   /* it answers a HEAD */
	bool may_switch; /* for the caller to set: an upgrade was asked for */
	unsigned int status;
	bool whole;
	bool keep_alive;
	bool malformed;
};

static inline bool response_switches(const struct response *response)
{
	return response->status == HTTP_STATUS_SWITCHING_PROTOCOLS;
}

void response_init(struct response *response, bool bodiless);

/* Needed only for one that is neither whole nor malformed, and harmless for any other. */
void response_free(struct response *response);

/*
 * Takes bytes up to its end, and returns how many. No bytes at all say that the server hung up.
 * Do not call it again once the response is whole or malformed.
 */
size_t response_read(struct response *response, const char *data, size_t len);
