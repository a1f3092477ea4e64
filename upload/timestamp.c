#include "upload/timestamp.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/ledger.h"
#include "evidence/stamp.h"
#include "upload/s3/http.h"
#include "upload/s3/sandbox.h"

static char *stamp_path(const struct spool *spool, const struct ledger_head *head)
{
	scoped_free char *file = stamp_path_of(head);

	return ledger_path(spool, file);
}

/* A zeroed head if none is due. A line that a power cut could still take is never stamped. */
static struct ledger_head head_to_stamp(const struct spool *spool)
{
	scoped_fd int fd = ledger_open(spool);
	const struct ledger_head head = ledger_last_line(fd);
	scoped_free char *path = stamp_path(spool, &head);

	return head.seq && access(path, F_OK) < 0 && fsync(fd) == 0 ? head
								    : (struct ledger_head){ 0 };
}

bool timestamp_is_due(const struct spool *spool)
{
	return head_to_stamp(spool).seq;
}

static int ask(struct http *http, const char *url, const struct buffer *request,
	       struct reply *reply, struct err *e)
{
	scoped_json json_t *headers =
		json_build("{ss}", "Content-Type", "application/timestamp-query");
	const struct body body = body_of_bytes(request->data, request->len);
	const enum http_outcome outcome = http_exchange(
		http, &(struct exchange){ "POST", url, headers, &body, NULL, STAMP_MAX }, reply, e);

	if (outcome == HTTP_UNTRUSTED)
		return err_wrap(
			e, "its TLS certificate is not trusted; check tls_ca_file in [timestamp]");
	if (outcome != HTTP_ANSWERED) {
		e->status = STATUS_LATER;
		return -1;
	}
	if (reply->status / 100 == 2)
		return 0;
	/* The others say that the url is wrong, which waiting does not mend. */
	const bool is_busy = reply->status >= 500 || reply->status == 429 || reply->status == 408;

	return err_as(e, is_busy ? STATUS_LATER : STATUS_FAILURE, "it answered with status %ld",
		      reply->status);
}

static int stamp_head(const struct spool *spool, const struct timestamp_settings *settings,
		      X509_STORE *trust, struct http *http, struct err *e)
{
	scoped_free char *folder = ledger_path(spool, LEDGER_STAMPS);
	scoped_fd int dir = spool_make_dir(spool, AT_FDCWD, folder);
	scoped_file_access struct file_access access = { 0 };
	scoped_buffer struct buffer request = { 0 };
	scoped_reply struct reply reply = { 0 };
	uint64_t nonce;
	int64_t time;

	if (dir < 0 || TEMP_FAILURE_RETRY(flock(dir, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot write in %s", folder);
	const struct ledger_head head = head_to_stamp(spool);
	scoped_free char *path = stamp_path(spool, &head);

	if (!head.seq)
		return 0;
	umask(022);
	names_add(&access.write, folder);
	if (stamp_request(&head.hash, &request, &nonce, e) < 0 ||
	    sandbox_enter_verb(&access, e) < 0 ||
	    ask(http, settings->url, &request, &reply, e) < 0 ||
	    stamp_check(&reply.text, trust, &head.hash, &nonce, &time, e) < 0)
		return -1;
	if (io_replace_bytes(dir, basename(path), reply.text.data, reply.text.len, 0644, true) < 0)
		return err_set(e, errno, "cannot write %s", path);
	return 0;
}

int timestamp_obtain(const struct spool *spool, const struct timestamp_settings *settings,
		     struct err *e)
{
	const struct http_server server = { settings->origin, settings->tls_ca_file,
					    2 * settings->timeout };
	struct meter meter = { .lock = PTHREAD_MUTEX_INITIALIZER };
	struct retry_deadline deadline = { PTHREAD_MUTEX_INITIALIZER, server.timeout };
	scoped_stamp_trust X509_STORE *trust = stamp_trust_load(settings->ca_file, e);
	struct http *http = trust ? http_open(server, &meter, &deadline, e) : NULL;
	const int result = http ? stamp_head(spool, settings, trust, http, e) : -1;

	http_close(http);
	if (result < 0 && spool_means_full(e->code))
		e->status = STATUS_LATER;
	return result < 0 ? err_wrap(e, "no time stamp from %s", settings->origin) : 0;
}
