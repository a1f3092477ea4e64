#include "upload/s3/http_worker.h"

#include <linux/sockios.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/message.h"
#include "core/text.h"
#include "core/version.h"
#include "core/xml.h"
#include "upload/s3/exchange.h"
#include "upload/s3/libcurl.h"
#include "upload/s3/sandbox.h"

/* Waking the parent for each header line would cost more than the request itself. */
#define QUEUE_BYTES ((size_t)128 * 1024)
#define QUEUE_TIME (20 * MILLISECOND)

/* A thread with a libcurl handle, which keeps its connection between exchanges. */
struct connection {
	const struct libcurl *curl;
	CURL *easy;
	int parent;
	int socket;
	int64_t delivered;   /* changes whenever the kernel has got rid of a byte */
	struct buffer queue; /* of frames for the parent */
	int64_t flushed_at;
	struct buffer piece;
	struct buffer trusted;
	char complaint[CURL_ERROR_SIZE];
};

static int flush(struct connection *c)
{
	c->flushed_at = clock_steady();
	return wire_flush(c->parent, &c->queue);
}

/* Returns len, or 0 if the parent has gone, as libcurl wants it. */
static size_t pass_on(struct connection *c, enum wire_kind kind, const char *data, size_t len)
{
	wire_queue(&c->queue, kind, 0, data, (uint32_t)len);
	return c->queue.len >= QUEUE_BYTES && flush(c) < 0 ? 0 : len;
}

static size_t on_read(char *out, size_t one, size_t count, void *context)
{
	struct connection *c = context;
	const size_t room = one * count < WIRE_PIECE_MAX ? one * count : WIRE_PIECE_MAX;
	struct wire_frame frame;

	wire_queue(&c->queue, WIRE_WANT, (uint32_t)room, NULL, 0);
	if (flush(c) < 0 || wire_receive(c->parent, &frame, &c->piece, room) < 0)
		return CURL_READFUNC_ABORT;
	memcpy(out, c->piece.data, c->piece.len);
	return c->piece.len;
}

/* libcurl starts again when a kept connection turns out to be dead. */
static int on_seek(void *context, curl_off_t offset, int origin)
{
	struct connection *c = context;

	if (offset || origin != SEEK_SET)
		return CURL_SEEKFUNC_FAIL;
	wire_queue(&c->queue, WIRE_REWIND, 0, NULL, 0);
	return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *data, size_t one, size_t count, void *context)
{
	return pass_on(context, WIRE_HEADER, data, one * count);
}

static size_t on_write(char *data, size_t one, size_t count, void *context)
{
	return pass_on(context, WIRE_DATA, data, one * count);
}

static int on_socket(void *context, curl_socket_t socket, curlsocktype purpose)
{
	struct connection *c = context;

	(void)purpose;
	c->socket = socket;
	return CURL_SOCKOPT_OK;
}

/* On a slow uplink the kernel goes on sending long after libcurl has handed it the last byte. */
static int on_progress(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
		       curl_off_t up)
{
	struct connection *c = context;
	struct pollfd hang_up = { .fd = c->parent };
	int queued = 0;

	(void)down_total, (void)down, (void)up_total;
	if (!up || ioctl(c->socket, SIOCOUTQ, &queued) < 0)
		queued = 0;
	if (2 * up - queued != c->delivered)
		wire_queue(&c->queue, WIRE_MOVED, 0, NULL, 0);
	c->delivered = 2 * up - queued;
	if (clock_steady() - c->flushed_at < QUEUE_TIME)
		return 0;
	return flush(c) < 0 || poll(&hang_up, 1, 0) > 0;
}

#define SET(option, value) (c->curl->easy_setopt)(c->easy, CURLOPT_##option, value)

static bool set_route(const struct connection *c, const json_t *request)
{
	struct curl_blob trusted = { c->trusted.data, c->trusted.len, CURL_BLOB_NOCOPY };

	return !(SET(URL, json_get_text(request, "url")) || SET(PATH_AS_IS, 1L) ||
		 SET(NOSIGNAL, 1L) || SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
		 SET(CONNECTTIMEOUT_MS, (long)json_get_count(request, "connect_ms")) ||
		 SET(USERAGENT, "tapwitness/" TAPWITNESS_VERSION) ||
		 (json_get_flag(request, "direct") && SET(PROXY, "")) ||
		 (trusted.len &&
		  (SET(CAINFO_BLOB, &trusted) || SET(CAINFO, NULL) || SET(CAPATH, NULL))));
}

static bool set_transfer(struct connection *c, const json_t *request, struct curl_slist *headers)
{
	const char *method = json_get_text(request, "method");
	const bool sends = text_equal(method, "PUT") || text_equal(method, "POST");
	const curl_off_t size = (curl_off_t)json_get_count(request, "size");

	return !(SET(HTTPHEADER, headers) || SET(ERRORBUFFER, c->complaint) ||
		 (text_equal(method, "HEAD") && SET(NOBODY, 1L)) ||
		 (sends && (SET(UPLOAD, 1L) || SET(INFILESIZE_LARGE, size))) ||
		 SET(CUSTOMREQUEST, method) || SET(UPLOAD_BUFFERSIZE, (long)WIRE_PIECE_MAX) ||
		 SET(READFUNCTION, on_read) || SET(READDATA, c) || SET(SEEKFUNCTION, on_seek) ||
		 SET(SEEKDATA, c) || SET(HEADERFUNCTION, on_header) || SET(HEADERDATA, c) ||
		 SET(WRITEFUNCTION, on_write) || SET(WRITEDATA, c) ||
		 SET(SOCKOPTFUNCTION, on_socket) || SET(SOCKOPTDATA, c) ||
		 SET(XFERINFOFUNCTION, on_progress) || SET(XFERINFODATA, c) || SET(NOPROGRESS, 0L));
}

static enum http_outcome outcome_of(CURLcode code)
{
	switch (code) {
	case CURLE_OK:
		return HTTP_ANSWERED;
	case CURLE_OPERATION_TIMEDOUT:
		return HTTP_STALLED;
	case CURLE_COULDNT_RESOLVE_PROXY:
	case CURLE_COULDNT_RESOLVE_HOST:
	case CURLE_COULDNT_CONNECT:
		return HTTP_UNREACHABLE;
	case CURLE_PEER_FAILED_VERIFICATION:
	case CURLE_SSL_CACERT_BADFILE:
		return HTTP_UNTRUSTED;
	default:
		return HTTP_BROKEN;
	}
}

static int perform(struct connection *c, const struct buffer *text)
{
	scoped_json json_t *request = json_loadb(text->data, text->len, 0, NULL);
	struct curl_slist *headers = NULL;
	enum http_outcome outcome = HTTP_OUR_FAULT;
	const char *cause = "this libcurl lacks an option that is needed";

	json_each_item(json_object_get(request, "headers"), i, line)
		headers = mem_must(c->curl->slist_append(headers, json_as_text(line)));
	c->delivered = 0;
	c->flushed_at = clock_steady();
	c->complaint[0] = '\0';
	if (set_route(c, request) && set_transfer(c, request, headers)) {
		const CURLcode code = c->curl->easy_perform(c->easy);

		outcome = outcome_of(code);
		cause = c->complaint[0] ? c->complaint : c->curl->easy_strerror(code);
	}
	c->curl->easy_reset(c->easy);
	c->curl->slist_free_all(headers);
	wire_queue(&c->queue, WIRE_END, outcome, cause, (uint32_t)strlen(cause));
	return flush(c);
}

static int parse(const struct connection *c, const struct buffer *text)
{
	scoped_json json_t *tree = xml_parse(text->data, text->len, ERR_IGNORED);
	scoped_free char *line = tree ? json_line(tree) : NULL;

	return wire_send(c->parent, WIRE_TREE, line, line ? strlen(line) : 0);
}

static void *serve(void *context)
{
	struct connection *c = context;
	scoped_buffer struct buffer text = { 0 };
	struct wire_frame frame;

	while (wire_receive(c->parent, &frame, &text, UINT32_MAX) == 0) {
		if (frame.kind == WIRE_TRUST)
			buffer_add(&c->trusted, text.data, text.len);
		else if ((frame.kind == WIRE_XML ? parse(c, &text) : perform(c, &text)) < 0)
			break;
	}
	c->curl->easy_cleanup(c->easy);
	buffer_free(&c->queue);
	buffer_free(&c->piece);
	buffer_free(&c->trusted);
	io_close(&c->parent);
	free(c);
	return NULL;
}

static int add_connection(const struct libcurl *curl, int parent)
{
	struct connection *c = mem_zeroed(1, sizeof(*c));
	pthread_t thread;

	*c = (struct connection){ curl, mem_must(curl->easy_init()), parent, -1 };
	return pthread_create(&thread, NULL, serve, c) == 0 ? pthread_detach(thread) : -1;
}

void http_worker_main(void)
{
	struct err e;
	char byte;
	int parent;

	prctl(PR_SET_NAME, "tapwitness-http", 0, 0, 0);
	/* OpenSSL writes to a connection that the store has closed. */
	(void)signal(SIGPIPE, SIG_IGN);
	json_object_seed(0);

	const struct libcurl *curl = libcurl_load(&e);
	const bool ready = curl && sandbox_enter_worker(&e) == 0;
	const char *greeting = ready ? HTTP_WORKER_READY : e.text;

	if (message_send(HTTP_WORKER_CONTROL, greeting, strlen(greeting), -1) < 0 || !ready)
		_exit(STATUS_FAILURE);
	while (message_receive(HTTP_WORKER_CONTROL, &byte, 1, &parent) > 0) {
		if (add_connection(curl, parent) != 0)
			_exit(STATUS_FAILURE);
	}
	_exit(STATUS_OK);
}
