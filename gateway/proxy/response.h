/* Finds where a server's response ends. Its bytes go to the guest as they came. */
#pragma once

#include <http_parser.h>
#include <stdbool.h>

struct response {
	http_parser parser;
	bool bodiless; /* it answers a HEAD */
	unsigned int status;
	bool whole;
	bool keep_alive;
	bool malformed;
};

void response_init(struct response *response, bool bodiless);

/* Takes bytes up to its end, and returns how many. No bytes at all say that the server hung up. */
size_t response_read(struct response *response, const char *data, size_t len);
