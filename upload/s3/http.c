#include "upload/s3/http.h"

#include <errno.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/version.h"
#include "upload/s3/libcurl.h"

#define HEADERS_MAX 200
/* From this size on it is worth a round trip to hear a refusal before sending the body. */
#define EXPECT_FROM MIB
#define SEND_BUFFER (512 * 1024L)

/* A handle, which keeps its connection between exchanges. */
struct connection {
	struct connection *next;
	CURL *easy;
	int socket;
};

struct http {
	const struct libcurl *curl;
	const struct store_settings *store;
	struct meter *meter;
	struct retry_deadline *deadline;
	pthread_mutex_t lock;
	struct connection *idle;
};

struct http_attempt {
	struct http *http;
	struct connection *link;
	const struct exchange *exchange;
	struct reply *reply;
	struct err *e;
	bool our_fault;
	EVP_MD_CTX *hash;
	uint64_t sent;
	int64_t mark; /* changes whenever a byte moves */
	int64_t moved_at;
	char complaint[CURL_ERROR_SIZE];
};

static void count_sent(struct http_attempt *a, uint64_t sent)
{
	if (a->exchange->body && !a->exchange->body->data)
		meter_count(a->http->meter, (int64_t)sent - (int64_t)a->sent);
	a->sent = sent;
}

static size_t on_read(char *out, size_t one, size_t room, void *context)
{
	struct http_attempt *a = context;
	const struct body *body = a->exchange->body;
	const uint64_t left = body ? body->size - a->sent : 0;
	const size_t len =
		meter_admit(a->http->meter, left < room * one ? (size_t)left : room * one);

	if (!len || !body)
		return 0;
	errno = ENODATA;
	if (body->data) {
		memcpy(out, body->data + a->sent, len);
	} else if (io_read_at(body->fd, out, len, body->offset + a->sent) != (ssize_t)len) {
		a->our_fault = err_set(a->e, errno, "cannot read it");
		return CURL_READFUNC_ABORT;
	}
	count_sent(a, a->sent + len);
	return len;
}

/* libcurl starts again when a kept connection turns out to be dead. */
static int on_seek(void *context, curl_off_t offset, int origin)
{
	if (offset || origin != SEEK_SET)
		return CURL_SEEKFUNC_FAIL;
	count_sent(context, 0);
	return CURL_SEEKFUNC_OK;
}

static size_t on_header(char *data, size_t one, size_t len, void *context)
{
	struct reply *reply = context;
	scoped_free char *line = text_format("%.*s", (int)(len * one), data);
	char *value = line;

	if (text_starts(line, "HTTP/")) {
		reply->status = strtol(line + strcspn(line, " "), NULL, 10);
		json_object_clear(reply->headers);
		return len;
	}
	const char *name = text_lower(strsep(&value, ":"));

	if (value && text_is_utf8(name) && json_object_size(reply->headers) < HEADERS_MAX)
		json_put(reply->headers, name, json_text(text_trim(value)));
	return len;
}

static size_t on_write(char *data, size_t one, size_t count, void *context)
{
	struct http_attempt *a = context;
	struct download *download = a->reply->status == 200 ? a->exchange->download : NULL;
	const uint64_t limit = download ? download->limit : a->exchange->text_limit;
	const size_t len = one * count;

	if ((download ? download->size : a->reply->text.len) + len > limit) {
		a->our_fault = err_set(a->e, 0, "the store sent more than the %s expected",
				       units_format_size(limit).text);
		return 0;
	}
	if (!download) {
		buffer_add(&a->reply->text, data, len);
		return len;
	}
	if (download->fd >= 0 && io_write_at(download->fd, data, len, download->size) < 0) {
		a->our_fault = err_set(a->e, errno, "cannot write it");
		return 0;
	}
	digest_add(a->hash, data, len);
	download->size += len;
	return len;
}

static int on_socket(void *context, curl_socket_t socket, curlsocktype purpose)
{
	struct connection *link = context;

	(void)purpose;
	link->socket = socket;
	return CURL_SOCKOPT_OK;
}

/* On a slow uplink the kernel goes on sending long after libcurl has handed it the last byte. */
static int on_progress(void *context, curl_off_t down_total, curl_off_t down, curl_off_t up_total,
		       curl_off_t up)
{
	struct http_attempt *a = context;
	const int64_t now = clock_steady();
	int queued = 0;

	(void)down_total, (void)up_total;
	if (!up || ioctl(a->link->socket, SIOCOUTQ, &queued) < 0)
		queued = 0;
	if (down + 2 * up - queued != a->mark) {
		a->mark = down + 2 * up - queued;
		a->moved_at = now;
	}
	return now - a->moved_at >= a->http->store->timeout / 2 ||
	       (now - a->moved_at >= SECOND &&
		retry_deadline_is_over(a->http->deadline, ERR_IGNORED));
}

static struct curl_slist *list_headers(const struct libcurl *curl, const struct exchange *exchange)
{
	const bool expects = exchange->body && exchange->body->size >= EXPECT_FROM;
	struct curl_slist *list =
		mem_must(curl->slist_append(NULL, expects ? "Expect: 100-continue" : "Expect:"));

	json_each_member(exchange->headers, name, value) {
		scoped_free char *line = text_format("%s: %s", name, json_string_value(value));

		list = mem_must(curl->slist_append(list, line));
	}
	return list;
}

#define SET(option, value) (a->http->curl->easy_setopt)(a->link->easy, CURLOPT_##option, value)

static bool set_route(const struct http_attempt *a)
{
	const struct store_settings *store = a->http->store;
	/* A proxy from the environment must not get to see plain HTTP. */
	const bool direct = text_starts(store->endpoint, "http:") || storage_is_loopback(store);

	return !(SET(URL, a->exchange->url) || SET(PATH_AS_IS, 1L) || SET(NOSIGNAL, 1L) ||
		 SET(HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) ||
		 SET(CONNECTTIMEOUT_MS, (long)(store->timeout / 2 / MILLISECOND)) ||
		 SET(USERAGENT, "tapwitness/" TAPWITNESS_VERSION) || (direct && SET(PROXY, "")) ||
		 (store->ca_file && (SET(CAINFO, store->ca_file) || SET(CAPATH, NULL))));
}

static bool set_transfer(struct http_attempt *a, struct curl_slist *headers)
{
	const struct exchange *x = a->exchange;
	const bool sends = text_equal(x->method, "PUT") || text_equal(x->method, "POST");

	return !(SET(HTTPHEADER, headers) || SET(ERRORBUFFER, a->complaint) ||
		 (text_equal(x->method, "HEAD") && SET(NOBODY, 1L)) ||
		 (sends && (SET(UPLOAD, 1L) ||
			    SET(INFILESIZE_LARGE, (curl_off_t)(x->body ? x->body->size : 0)))) ||
		 SET(CUSTOMREQUEST, x->method) || SET(UPLOAD_BUFFERSIZE, SEND_BUFFER) ||
		 SET(READFUNCTION, on_read) || SET(READDATA, a) || SET(SEEKFUNCTION, on_seek) ||
		 SET(SEEKDATA, a) || SET(HEADERFUNCTION, on_header) || SET(HEADERDATA, a->reply) ||
		 SET(WRITEFUNCTION, on_write) || SET(WRITEDATA, a) ||
		 SET(SOCKOPTFUNCTION, on_socket) || SET(SOCKOPTDATA, a->link) ||
		 SET(XFERINFOFUNCTION, on_progress) || SET(XFERINFODATA, a) || SET(NOPROGRESS, 0L));
}

static enum http_outcome outcome_of(const struct http_attempt *a, CURLcode code)
{
	if (code == CURLE_OK || a->our_fault)
		return a->our_fault ? HTTP_OUR_FAULT : HTTP_ANSWERED;
	if (code == CURLE_ABORTED_BY_CALLBACK || code == CURLE_OPERATION_TIMEDOUT) {
		err_set(a->e, 0, "it has stopped answering");
		return HTTP_STALLED;
	}
	err_set(a->e, 0, "%s", a->complaint[0] ? a->complaint : a->http->curl->easy_strerror(code));
	switch (code) {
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

static struct connection *take_connection(struct http *http)
{
	pthread_mutex_lock(&http->lock);
	struct connection *link = http->idle;

	if (link)
		http->idle = link->next;
	pthread_mutex_unlock(&http->lock);
	if (!link) {
		link = mem_zeroed(1, sizeof(*link));
		*link = (struct connection){ .easy = mem_must(http->curl->easy_init()),
					     .socket = -1 };
	}
	return link;
}

static void return_connection(struct http *http, struct connection *link)
{
	http->curl->easy_reset(link->easy);
	pthread_mutex_lock(&http->lock);
	link->next = http->idle;
	http->idle = link;
	pthread_mutex_unlock(&http->lock);
}

enum http_outcome http_exchange(struct http *http, const struct exchange *exchange,
				struct reply *reply, struct err *e)
{
	struct download *download = exchange->download;
	struct curl_slist *headers = list_headers(http->curl, exchange);
	struct http_attempt a = { .http = http,
				  .link = take_connection(http),
				  .exchange = exchange,
				  .reply = reply,
				  .e = e,
				  .hash = download ? digest_begin() : NULL,
				  .moved_at = clock_steady() };
	CURLcode code = CURLE_OK;

	*reply = (struct reply){ .headers = json_build("{}") };
	buffer_clear(&reply->text);
	if (download)
		download->size = 0;
	if (set_route(&a) && set_transfer(&a, headers))
		code = http->curl->easy_perform(a.link->easy);
	else
		a.our_fault = err_set(e, 0, "this libcurl lacks an option that is needed");
	const enum http_outcome outcome = outcome_of(&a, code);

	if (outcome != HTTP_ANSWERED || reply->status / 100 != 2)
		count_sent(&a, 0);
	if (download)
		download->sha256 = digest_end(a.hash);
	return_connection(http, a.link);
	http->curl->slist_free_all(headers);
	return outcome;
}

struct http *http_open(const struct store_settings *store, struct meter *meter,
		       struct retry_deadline *deadline, struct err *e)
{
	const struct libcurl *curl = libcurl_load(e);
	struct http *http = curl ? mem_zeroed(1, sizeof(*http)) : NULL;

	if (http)
		*http = (struct http){
			curl, store, meter, deadline, PTHREAD_MUTEX_INITIALIZER, NULL
		};
	return http;
}

void http_close(struct http *http)
{
	while (http && http->idle) {
		struct connection *link = http->idle;

		http->idle = link->next;
		http->curl->easy_cleanup(link->easy);
		free(link);
	}
	free(http);
}

void reply_free(struct reply *reply)
{
	json_decref(reply->headers);
	json_decref(reply->xml);
	buffer_free(&reply->text);
	*reply = (struct reply){ 0 };
}
