#include "agent/supervisor/client.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/supervisor/recover.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/end_reason.h"
#include "evidence/layout.h"

#define RETRY_INTERVAL (5 * MILLISECOND)
#define PING_TIMEOUT (2 * SECOND)

enum call_result {
	CALL_ANSWERED,
	CALL_FAILED,     /* or was refused */
	CALL_UNREAD,     /* the connection was closed before the request was read */
	CALL_UNANSWERED, /* or after */
};

struct exchange {
	const json_t *request;
	int fd;
	int *reply_fd;
	int64_t deadline; /* steady */
	json_t *reply;    /* the caller's, after CALL_ANSWERED */
};

static int coded(struct err *e, int code)
{
	e->code = code;
	return -1;
}

static int run_ended(struct err *e)
{
	err_set(e, 0, "the run ended before it answered");
	return coded(e, ESRCH);
}

static int takes_no_requests(const char *name, struct err *e)
{
	err_as(e, STATUS_LATER, "the supervisor of %s takes no requests; try again", name);
	return coded(e, ETIMEDOUT);
}

/* A supervisor that has no socket yet is starting, and gets more time than one with a full queue.
 */
static int open_socket(const struct spool *spool, const char *name, int64_t timeout, struct err *e)
{
	scoped_free char *path = spool_run_path(spool, name);
	const int64_t began = clock_steady();

	if (name_check(name, "guest name", e) < 0)
		return -1;
	for (;;) {
		scoped_fd int dir = io_open_dir(AT_FDCWD, path);

		if (dir < 0 && errno != ENOENT)
			return err_set(e, errno, "cannot open %s (run as root)", path);
		const struct sockaddr_un address = control_address(dir);
		scoped_fd int fd =
			socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

		if (dir >= 0 && fd >= 0 &&
		    connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
			return io_take(&fd);
		const int64_t limit = errno == EAGAIN ? timeout : CLIENT_TIMEOUT;

		if (!run_lock_is_live(spool, name)) {
			err_set(e, 0, "%s has no live run; see 'tapwitness status'", name);
			return coded(e, ESRCH);
		}
		if (clock_steady() - began > limit)
			return takes_no_requests(name, e);
		clock_sleep(RETRY_INTERVAL);
	}
}

/* Fills the error only for CALL_FAILED. */
static enum call_result call(int socket, struct exchange *x, struct err *e)
{
	struct pollfd answer = { .fd = socket, .events = POLLIN };
	const bool sent = control_send(socket, x->request, x->fd) == 0;

	if (sent && TEMP_FAILURE_RETRY(poll(&answer, 1, clock_poll_timeout(x->deadline))) == 0) {
		err_as(e, STATUS_LATER,
		       "the supervisor does not answer; it may be stopped, or waiting for its "
		       "disk");
		coded(e, ETIMEDOUT);
		return CALL_FAILED;
	}
	scoped_json json_t *reply = sent ? control_receive(socket, x->reply_fd) : NULL;

	if (!reply && (errno == EPIPE || errno == ECONNRESET))
		return CALL_UNREAD;
	if (!reply && errno == ENODATA)
		return CALL_UNANSWERED;
	if (!reply) {
		err_set(e, errno, "cannot talk to the supervisor");
		return CALL_FAILED;
	}
	if (json_to_error(reply, e))
		return CALL_FAILED;
	x->reply = json_incref(reply);
	return CALL_ANSWERED;
}

/* A supervisor that is killed may lose its sockets a moment before its lock. */
static int await_end(const struct spool *spool, const char *name, struct err *e)
{
	const int64_t deadline = clock_steady() + PING_TIMEOUT;

	while (run_lock_is_live(spool, name)) {
		if (clock_steady() > deadline)
			return takes_no_requests(name, e);
		clock_sleep(RETRY_INTERVAL);
	}
	return run_ended(e);
}

/* Returns the connection over which the answer came. A request that was read is not repeated. */
static int ask(const struct spool *spool, const char *name, struct exchange *x, int64_t timeout,
	       struct err *e)
{
	scoped_fd int socket = open_socket(spool, name, timeout, e);

	x->deadline = clock_steady() + timeout;
	while (socket >= 0) {
		const enum call_result result = call(socket, x, e);

		if (result == CALL_ANSWERED)
			return io_take(&socket);
		if (result == CALL_FAILED)
			return -1;
		if (result == CALL_UNANSWERED || !run_lock_is_live(spool, name))
			return await_end(spool, name, e);
		io_close(&socket);
		clock_sleep(RETRY_INTERVAL);
		if (clock_steady() > x->deadline)
			return takes_no_requests(name, e);
		socket = open_socket(spool, name, x->deadline - clock_steady(), e);
	}
	return -1;
}

json_t *client_ask(const struct spool *spool, const char *name, json_t *request, int fd,
		   int *reply_fd, int64_t timeout, struct err *e)
{
	scoped_json json_t *owned = request;
	struct exchange x = { owned, fd, reply_fd };
	scoped_fd int socket = ask(spool, name, &x, timeout, e);

	return socket < 0 ? NULL : x.reply;
}

int client_connect(const struct spool *spool, const char *name, struct err *e)
{
	scoped_json json_t *request = json_build("{ss sb}", "op", "ping", "keep", true);
	struct exchange x = { request, .fd = -1 };
	const int socket = ask(spool, name, &x, CLIENT_TIMEOUT, e);

	json_decref(x.reply);
	return socket;
}

json_t *client_call(int socket, json_t *request, int fd, int *reply_fd, int64_t timeout,
		    struct err *e)
{
	scoped_json json_t *owned = request;
	struct exchange x = { owned, fd, reply_fd, clock_steady() + timeout };
	const enum call_result result = call(socket, &x, e);

	if (result == CALL_UNREAD || result == CALL_UNANSWERED)
		run_ended(e);
	return x.reply;
}

json_t *client_status(const struct spool *spool, const char *name, int64_t timeout, struct err *e)
{
	scoped_fd int fd = -1;
	scoped_json json_t *reply =
		client_ask(spool, name, json_build("{ss}", "op", "status"), -1, &fd, timeout, e);
	scoped_free char *text = reply ? io_slurp(fd, BUNDLE_MANIFEST_MAX, NULL) : NULL;
	json_t *status = text ? json_loads(text, 0, NULL) : NULL;

	if (reply && !status)
		err_set(e, 0, "cannot read the status of %s", name);
	return status;
}

int client_reload(const struct spool *spool, const char *name, const struct policy_source *source,
		  struct err *e)
{
	scoped_free char *head = json_line(source->resolved);
	scoped_fd int fd = io_memory_file(head, strlen(head));

	if (fd < 0 || io_write_at(fd, source->text, source->len, strlen(head)) < 0)
		return err_set(e, errno, "cannot hand over the policy");
	scoped_json json_t *reply = client_ask(
		spool, name, json_build("{ss so}", "op", "reload", "path", json_text(source->path)),
		fd, NULL, CLIENT_TIMEOUT, e);

	return reply ? 0 : -1;
}

int client_rollover(const struct spool *spool, const char *name, json_t *labels, bool reset_caps,
		    struct outcome *outcome, struct err *e)
{
	json_t *request = json_build("{ss sO sb}", "op", "rollover", "labels", labels, "reset_caps",
				     reset_caps);
	scoped_json json_t *reply =
		client_ask(spool, name, request, -1, NULL, CLIENT_STOP_TIMEOUT, e);

	if (!reply)
		return -1;
	/* At its end a run gives all who wait the answer to "stop". */
	if (!json_object_get(reply, "next"))
		return run_ended(e);
	*outcome =
		(struct outcome){ text_copy(json_get_text(reply, "path")), completeness_of(reply) };
	return 0;
}

bool client_is_live(const struct spool *spool, const char *name)
{
	struct err e;

	if (!run_lock_is_live(spool, name))
		return false;
	scoped_json json_t *reply = client_ask(spool, name, json_build("{ss}", "op", "ping"), -1,
					       NULL, PING_TIMEOUT, &e);

	return reply || run_lock_is_live(spool, name);
}

static int latest_bundle(const struct spool *spool, const char *name, struct outcome *outcome,
			 struct err *e)
{
	scoped_names struct names runs = { 0 };
	scoped_free char *run_path = spool_run_path(spool, name);

	if ((access(run_path, F_OK) == 0 &&
	     recover_guest(spool, name, RECOVER_RUN_STOPPED, NULL, e) < 0) ||
	    spool_runs(spool, name, &runs, e) < 0)
		return -1;
	if (spool_start_failed(spool, name))
		return err_set(e, 0,
			       "the last start of %s failed, so there is no bundle of it; older "
			       "ones are in 'tapwitness list'",
			       name);
	if (!runs.count) {
		err_set(e, 0, "%s has no live run and no bundle; see 'tapwitness list'", name);
		return coded(e, ESRCH);
	}
	outcome->path = spool_bundle_path(spool, name, runs.items[runs.count - 1]);
	scoped_free char *path = text_format("%s/" BUNDLE_MANIFEST, outcome->path);
	scoped_json json_t *manifest = json_read_at(AT_FDCWD, path, BUNDLE_MANIFEST_MAX);

	if (!manifest)
		return err_set(e, errno, "cannot read %s", path);
	log_line("%s had already ended, at %s (%s)", name, json_get_text(manifest, "ended"),
		 end_reason_words(manifest));
	outcome->completeness = completeness_of(manifest);
	return 0;
}

int client_stop(const struct spool *spool, const char *name, int64_t timeout,
		struct outcome *outcome, struct err *e)
{
	scoped_json json_t *reply =
		client_ask(spool, name, json_build("{ss}", "op", "stop"), -1, NULL, timeout, e);

	if (reply) {
		const char *path = json_get_text(reply, "path");

		*outcome =
			(struct outcome){ *path ? text_copy(path) : NULL, completeness_of(reply) };
		return 0;
	}
	if (e->code != ESRCH)
		return -1;
	if (client_is_live(spool, name))
		return err_as(e, STATUS_LATER,
			      "%s did not take the request and is still running; try again", name);
	return latest_bundle(spool, name, outcome, e);
}
