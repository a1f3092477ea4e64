#include "upload/s3/http_attempt.h"

#include <errno.h>
#include <poll.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "upload/s3/http_wire.h"

#define HEADERS_MAX 200
#define LOOK_EVERY_MS 100
/* A tree's JSON is at most so many times as long as its XML. */
#define TREE_GROWTH 32

struct http_attempt {
	int socket;
	const struct http_limits *limits;
	const struct exchange *exchange;
	struct reply *reply;
	struct err *e;
	EVP_MD_CTX *hash;
	uint64_t sent;
	struct buffer payload;
};

static int lost_worker(const struct http_attempt *a, int cause)
{
	return err_set(a->e, 0, "the process that talks to the store has failed: %s",
		       strerror(cause));
}

static void count_sent(struct http_attempt *a, uint64_t sent)
{
	if (a->exchange->body && !a->exchange->body->data)
		meter_count(a->limits->meter, (int64_t)sent - (int64_t)a->sent);
	a->sent = sent;
}

static int send_piece(struct http_attempt *a, size_t wanted)
{
	const struct body *body = a->exchange->body;
	const uint64_t left = body ? body->size - a->sent : 0;
	const size_t room = wanted < WIRE_PIECE_MAX ? wanted : WIRE_PIECE_MAX;
	const size_t len = meter_admit(a->limits->meter, left < room ? (size_t)left : room);
	scoped_free char *piece = mem_resize(NULL, len + 1, 1);

	errno = ENODATA;
	if (body && body->data)
		memcpy(piece, body->data + a->sent, len);
	else if (body && io_read_at(body->fd, piece, len, body->offset + a->sent) != (ssize_t)len)
		return err_set(a->e, errno, "cannot read it");
	count_sent(a, a->sent + len);
	return wire_send(a->socket, WIRE_BODY, piece, len) < 0 ? lost_worker(a, errno) : 0;
}

static void add_header(struct reply *reply, char *line)
{
	char *value = line;

	if (text_starts(line, "HTTP/")) {
		reply->status = strtol(line + strcspn(line, " "), NULL, 10);
		json_object_clear(reply->headers);
		return;
	}
	const char *name = text_lower(strsep(&value, ":"));

	if (value && text_is_utf8(name) && json_object_size(reply->headers) < HEADERS_MAX)
		json_put(reply->headers, name, json_text(text_trim(value)));
}

static int add_data(const struct http_attempt *a, const char *data, size_t len)
{
	struct download *download = a->reply->status == 200 ? a->exchange->download : NULL;
	const uint64_t limit = download ? download->limit : a->exchange->text_limit;

	if ((download ? download->size : a->reply->text.len) + len > limit)
		return err_set(a->e, 0, "the server sent more than the %s expected",
			       units_format_size(limit).text);
	if (!download) {
		buffer_add(&a->reply->text, data, len);
		return 0;
	}
	if (download->fd >= 0 && io_write_at(download->fd, data, len, download->size) < 0)
		return err_set(a->e, errno, "cannot write it");
	digest_add(a->hash, data, len);
	download->size += len;
	return 0;
}

static int handle(struct http_attempt *a, const struct wire_frame *frame)
{
	switch (frame->kind) {
	case WIRE_WANT:
		return send_piece(a, frame->number);
	case WIRE_REWIND:
		count_sent(a, 0);
		return 0;
	case WIRE_HEADER:
		add_header(a->reply, a->payload.data);
		return 0;
	case WIRE_DATA:
		return add_data(a, a->payload.data, a->payload.len);
	case WIRE_MOVED:
		return 0;
	case WIRE_END:
		return frame->number <= HTTP_OUR_FAULT ? 0 : lost_worker(a, EPROTO);
	default:
		return lost_worker(a, EPROTO);
	}
}

/* False once it has stalled, or has been still for a second while the whole store is given up. */
static bool await_frame(const struct http_attempt *a)
{
	const int64_t since = clock_steady();
	struct pollfd readable = { .fd = a->socket, .events = POLLIN };

	while (poll(&readable, 1, LOOK_EVERY_MS) <= 0) {
		const int64_t still = clock_steady() - since;

		if (still >= a->limits->stall ||
		    (still >= SECOND && retry_deadline_is_over(a->limits->deadline, ERR_IGNORED)))
			return false;
	}
	return true;
}

static enum http_outcome serve_worker(struct http_attempt *a, bool *finished)
{
	struct wire_frame frame = { .kind = WIRE_MOVED };

	while (frame.kind != WIRE_END) {
		if (!await_frame(a))
			return HTTP_STALLED;
		if (wire_receive(a->socket, &frame, &a->payload, WIRE_PIECE_MAX) < 0) {
			lost_worker(a, errno);
			return HTTP_OUR_FAULT;
		}
		if (handle(a, &frame) < 0)
			return HTTP_OUR_FAULT;
	}
	*finished = true;
	if (frame.number != HTTP_ANSWERED) {
		scoped_free char *cause = text_escape(a->payload.data);

		err_set(a->e, 0, "%.256s", cause);
	}
	return (enum http_outcome)frame.number;
}

/* An error can come inside a 200, after white space that kept the connection alive. */
static int fetch_tree(struct http_attempt *a)
{
	struct reply *reply = a->reply;
	const size_t blank = strspn(reply->text.data, " \t\r\n");
	const size_t len = reply->text.len - blank;
	struct wire_frame frame;

	if (!len || (reply->status / 100 == 2 && !a->exchange->expects_xml))
		return 0;
	if (wire_send(a->socket, WIRE_XML, reply->text.data + blank, len) < 0 ||
	    wire_receive(a->socket, &frame, &a->payload, TREE_GROWTH * len + KIB) < 0)
		return lost_worker(a, errno);
	if (frame.kind != WIRE_TREE)
		return lost_worker(a, EPROTO);
	reply->xml = json_loadb(a->payload.data, a->payload.len, 0, NULL);
	return 0;
}

enum http_outcome http_attempt_run(int socket, const char *request,
				   const struct http_limits *limits,
				   const struct exchange *exchange, struct reply *reply,
				   bool *reusable, struct err *e)
{
	struct download *download = exchange->download;
	struct http_attempt a = { socket, limits, exchange,
				  reply,  e,      download ? digest_begin() : NULL };
	enum http_outcome outcome = HTTP_OUR_FAULT;

	*reusable = false;
	*reply = (struct reply){ .headers = json_build("{}") };
	buffer_clear(&reply->text);
	if (download)
		download->size = 0;
	if (wire_send(socket, WIRE_REQUEST, request, strlen(request)) < 0)
		lost_worker(&a, errno);
	else
		outcome = serve_worker(&a, reusable);
	if (outcome == HTTP_ANSWERED && fetch_tree(&a) < 0) {
		outcome = HTTP_OUR_FAULT;
		*reusable = false;
	}
	if (outcome == HTTP_STALLED)
		err_set(e, 0, "it has stopped answering");
	if (outcome != HTTP_ANSWERED || reply->status / 100 != 2)
		count_sent(&a, 0);
	if (download)
		download->sha256 = digest_end(a.hash);
	buffer_free(&a.payload);
	return outcome;
}
