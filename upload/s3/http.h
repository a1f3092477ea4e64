/*
 * One HTTP exchange, over connections that threads share. It knows nothing of S3. The connections
 * are in another process: see http_worker.h.
 */
#pragma once

#include "upload/s3/exchange.h"
#include "upload/s3/meter.h"
#include "upload/s3/retry.h"

struct http;

struct http_server {
	const char *origin;
	const char *ca_file; /* or NULL */
	int64_t timeout;     /* a transfer is stalled after half of this */
};

/* Borrows the last two. NULL on error. */
struct http *http_open(struct http_server server, struct meter *meter,
		       struct retry_deadline *deadline, struct err *e);
void http_close(struct http *http);

/* Fills e unless it is answered. Free reply either way. */
enum http_outcome http_exchange(struct http *http, const struct exchange *exchange,
				struct reply *reply, struct err *e);
