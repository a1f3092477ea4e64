#include "upload/s3/http.h"

#include <errno.h>
#include <fcntl.h>

#include "core/clock.h"
#include "core/config/origin.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "upload/s3/http_attempt.h"
#include "upload/s3/http_process.h"
#include "upload/s3/http_wire.h"

/* From this size on it is worth a round trip to hear a refusal before sending the body. */
#define EXPECT_FROM MIB
#define CERTIFICATES_MAX (16 * MIB)

struct http {
	int64_t timeout;
	bool direct;
	struct http_limits limits;
	struct http_process worker;
	char *certificates; /* of ca_file, or NULL */
	size_t certificates_len;
	pthread_mutex_t lock;
	int *idle; /* sockets to threads of the worker, each of which keeps its connection */
	size_t idle_count;
};

static char *describe_request(const struct http *http, const struct exchange *exchange)
{
	const uint64_t size = exchange->body ? exchange->body->size : 0;
	json_t *lines = json_build("[s]", size >= EXPECT_FROM ? "Expect: 100-continue" : "Expect:");
	scoped_json json_t *request =
		json_build("{ss ss so so sb so}", "method", exchange->method, "url", exchange->url,
			   "headers", lines, "size", json_count(size), "direct", http->direct,
			   "connect_ms", json_count((uint64_t)(http->timeout / 2 / MILLISECOND)));

	json_each_member(exchange->headers, name, value) {
		scoped_free char *line = text_format("%s: %s", name, json_string_value(value));

		json_push(lines, json_text(line));
	}
	return json_line(request);
}

/* Returns -1 with errno set. */
static int take_connection(struct http *http)
{
	scoped_fd int socket = -1;

	pthread_mutex_lock(&http->lock);
	if (http->idle_count)
		socket = http->idle[--http->idle_count];
	pthread_mutex_unlock(&http->lock);
	if (socket >= 0)
		return io_take(&socket);
	socket = http_process_connect(&http->worker, http->timeout);
	if (socket >= 0 && http->certificates &&
	    wire_send(socket, WIRE_TRUST, http->certificates, http->certificates_len) < 0)
		return -1;
	return io_take(&socket);
}

enum http_outcome http_exchange(struct http *http, const struct exchange *exchange,
				struct reply *reply, struct err *e)
{
	scoped_free char *request = describe_request(http, exchange);
	scoped_fd int socket = take_connection(http);
	bool reusable;

	if (socket < 0) {
		*reply = (struct reply){ 0 };
		err_set(e, 0, "the process that talks to the store has failed: %s",
			strerror(errno));
		return HTTP_OUR_FAULT;
	}

	const enum http_outcome outcome =
		http_attempt_run(socket, request, &http->limits, exchange, reply, &reusable, e);

	pthread_mutex_lock(&http->lock);
	if (reusable)
		APPEND(http->idle, http->idle_count, io_take(&socket));
	pthread_mutex_unlock(&http->lock);
	return outcome;
}

/* Read here, since the worker's user may not be allowed to. */
static int read_certificates(struct http *http, const char *path, struct err *e)
{
	scoped_fd int fd = open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);

	http->certificates =
		fd < 0 ? NULL : io_slurp(fd, CERTIFICATES_MAX, &http->certificates_len);
	if (!http->certificates)
		return err_set(e, errno, "cannot read the ca_file %s", path);
	return http->certificates_len ? 0 : err_set(e, 0, "the ca_file %s is empty", path);
}

struct http *http_open(struct http_server server, struct meter *meter,
		       struct retry_deadline *deadline, struct err *e)
{
	struct http *http = mem_zeroed(1, sizeof(*http));

	/* A proxy from the environment must not get to see plain HTTP. */
	*http = (struct http){ server.timeout,
			       text_starts(server.origin, "http:") ||
				       origin_is_loopback(server.origin),
			       { meter, deadline, server.timeout / 2 },
			       { .control = -1 },
			       .lock = PTHREAD_MUTEX_INITIALIZER };
	if ((server.ca_file && read_certificates(http, server.ca_file, e) < 0) ||
	    http_process_start(&http->worker, e) < 0) {
		http_close(http);
		return NULL;
	}
	return http;
}

void http_close(struct http *http)
{
	if (!http)
		return;
	http_process_stop(&http->worker);
	for (size_t i = 0; i < http->idle_count; i++)
		io_close(&http->idle[i]);
	free(http->idle);
	free(http->certificates);
	free(http);
}
