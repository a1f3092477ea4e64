#include "report/report_worker.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/text.h"
#include "core/units.h"

#define RESULT_MAX (4 * MIB)
/* How long the decoder may be silent: far more than the densest packed frames take. */
#define SILENCE_MAX (10 * MINUTE)
#define SILENCE_PER_MIB MINUTE

struct session {
	const struct report_request *request;
	struct child worker;
	int64_t timeout;
	bool failed;
	struct err *e;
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

static void send_file(struct session *s, size_t input, const char *file)
{
	scoped_fd int fd = open_file(input < INPUTS ? s->request->inputs[input] : NULL, file);
	const int cause = fd < 0 ? errno : 0;
	struct stat st;

	/* A pipe lasts for as long as whoever feeds it. */
	if (fd >= 0 && fstat(fd, &st) == 0)
		s->timeout =
			S_ISREG(st.st_mode)
				? clock_after(s->timeout, st.st_size / (off_t)MIB * SILENCE_PER_MIB)
				: NEVER;
	child_send(&s->worker, 0, &cause, sizeof(cause), fd);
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

static bool on_message(void *session, const char *data, size_t len)
{
	struct session *s = session;

	if (len < 2)
		s->failed = protocol_error(s->e) < 0;
	else if (data[0] == WORKER_OPEN)
		send_file(s, (uint8_t)data[1], data + 2);
	else
		s->failed = relay(s, (uint8_t)data[1], data + 2, len - 2, s->e) < 0;
	child_expect(&s->worker, s->timeout);
	return !s->failed;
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
	static const struct child_kind kind = { REPORT_VERB, "the decoder", 1, on_message };
	struct session s = { c, .timeout = SILENCE_MAX, .e = e };
	const struct child_launch launch = { &kind, &s, json_get_text(c->job, "task"),
					     &job,  1,  s.timeout };

	if (job < 0)
		err_set(e, errno, "cannot start the decoder");
	if (job < 0 || child_run(&s.worker, &launch, e) < 0)
		return NULL;
	scoped_free char *text = buffer_take(&s.result);
	scoped_json json_t *result = s.worker.succeeded ? json_loads(text, 0, NULL) : NULL;

	if (!s.failed && !json_is_object(result))
		err_set(e, 0, "the decoder failed (%s)", s.worker.end.text);
	if (!json_is_object(result))
		return NULL;
	if (!json_to_error(result, e))
		return json_incref(result);
	e->status = e->status == STATUS_USAGE ? STATUS_USAGE : STATUS_FAILURE;
	return NULL;
}
