#include "report/report_worker.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/process/message.h"
#include "core/text.h"
#include "core/units.h"

#define RESULT_MAX (4 * MIB)

struct session {
	const struct report_request *request;
	int socket;
	uint64_t written[OUTPUTS];
	struct buffer result;
};

void input_free(struct input *input)
{
	io_close(&input->fd);
	json_decref(input->manifest);
	names_free(&input->files);
}

static int protocol_error(struct err *e)
{
	return err_set(e, 0,
		       "the decoder broke its rules, so it was stopped; do not trust its output");
}

static int compare_names(const void *name, const void *item)
{
	return strcmp(name, *(char *const *)item);
}

static int open_file(const struct input *x, const char *file)
{
	errno = ENOENT;
	if (!x || !x->files.count ||
	    !bsearch(file, x->files.items, x->files.count, sizeof(*x->files.items), compare_names))
		return -1;
	if (x->manifest)
		return io_open_plain(x->fd, file);
	return lseek(x->fd, 0, SEEK_SET) < 0 && errno != ESPIPE ? -1
								: fcntl(x->fd, F_DUPFD_CLOEXEC, 0);
}

static int send_file(const struct session *s, size_t input, const char *file, struct err *e)
{
	scoped_fd int fd = open_file(input < INPUTS ? s->request->inputs[input] : NULL, file);
	const int cause = fd < 0 ? errno : 0;

	return message_send(s->socket, &cause, sizeof(cause), fd) < 0
		       ? err_set(e, errno, "cannot reach the decoder")
		       : 0;
}

static bool is_plain(const char *data, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if ((data[i] < ' ' || data[i] > '~') && data[i] != '\n')
			return false;
	}
	return true;
}

static int relay(struct session *s, size_t output, const char *data, size_t len, struct err *e)
{
	const struct report_request *c = s->request;

	if (output > OUTPUTS || (output != OUTPUT_PCAP && !is_plain(data, len)))
		return protocol_error(e);
	if (output == OUTPUTS) {
		buffer_add(&s->result, data, len);
		return s->result.len > RESULT_MAX ? protocol_error(e) : 0;
	}
	s->written[output] += len;
	if (c->outputs[output] < 0 || (c->output_limit && s->written[output] > c->output_limit))
		return protocol_error(e);
	return io_write(c->outputs[output], data, len) < 0
		       ? err_set(e, errno, "cannot write the output")
		       : 0;
}

static int serve(struct session *s, struct err *e)
{
	scoped_free char *message = mem_zeroed(WORKER_MESSAGE_MAX + 1, 1);

	for (ssize_t len;
	     (len = message_receive(s->socket, message, WORKER_MESSAGE_MAX, NULL)) != 0;) {
		if (len < 0 && errno == ECONNRESET)
			break;
		if (len < 2)
			return protocol_error(e);
		message[len] = '\0';
		if ((message[0] == WORKER_OPEN
			     ? send_file(s, (uint8_t)message[1], message + 2, e)
			     : relay(s, (uint8_t)message[1], message + 2, (size_t)len - 2, e)) < 0)
			return -1;
	}
	return 0;
}

static int write_job(const struct report_request *c)
{
	scoped_json json_t *job = json_build("{sO s[]}", "job", c->job, "exhibits");

	for (size_t i = 0; i < INPUTS && c->inputs[i]; i++) {
		const struct input *x = c->inputs[i];

		json_push(json_object_get(job, "exhibits"),
			  json_build("{sO* so sb so ss}", "manifest", x->manifest, "files",
				     json_names(&x->files), "live", x->live, "absent",
				     json_count(x->absent), "seal", x->seal.hex));
	}

	scoped_free char *text = json_line(job);

	return io_memory_file(text, strlen(text));
}

json_t *report_worker_run(const struct report_request *c, struct err *e)
{
	scoped_fd int job = write_job(c);
	struct role role = { 0 };
	struct err death;
	int ends[2];
	int status = 0;

	if (job < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0) {
		err_set(e, errno, "cannot start the decoder");
		return NULL;
	}

	scoped_fd int ours = ends[0];
	scoped_fd int theirs = ends[1];
	struct session session = { c, ours };

	if (role_spawn(&role, ROLE_ANALYST, json_get_text(c->job, "task"),
		       (const int[]){ job, theirs }, 2, e) < 0)
		return NULL;
	io_close(&theirs);

	const bool served = serve(&session, e) == 0;

	if (!served)
		kill(role.pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(role.pid, &status, 0));
	role_ended(&role, status, &death);

	scoped_free char *text = buffer_take(&session.result);
	scoped_json json_t *result = served && status == 0 ? json_loads(text, 0, NULL) : NULL;

	if (served && !json_is_object(result))
		err_set(e, 0, "the decoder failed (%s)", death.text);
	if (!json_is_object(result))
		return NULL;
	if (!json_to_error(result, e))
		return json_incref(result);
	e->status = e->status == STATUS_USAGE ? STATUS_USAGE : STATUS_FAILURE;
	return NULL;
}
