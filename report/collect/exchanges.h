/* The HTTP requests of one connection that wait for their responses, and the rows that they make.
 */
#pragma once

#include "report/tables/add.h"

/* Past this many, the oldest is listed with no response. */
#define EXCHANGES_MAX 1000

/* Zero it, and set the first three. */
struct exchanges {
	struct tables *tables;
	int32_t guest_port;
	bool decrypted;
	struct exchange *oldest;
	struct exchange *newest;
	size_t count;
	size_t bytes; /* of memory */
};

void exchanges_ask(struct exchanges *exchanges, const struct http_request *request,
		   struct destination *destination, const struct mark *mark);

/* Hands it the responses. bodies is borrowed. */
struct response_observer exchanges_observer(struct exchanges *exchanges,
					    struct http_bodies *bodies);

/* Lists those that still wait. */
void exchanges_finish(struct exchanges *exchanges);
