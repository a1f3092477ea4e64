#include "report/report_worker.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>

#include "core/buffer.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "report/report_session.h"

struct worker {
	struct report_session session;
	struct child decoder;
	struct child relay;
	bool failed;
	struct err *e;
};

/* The relay gets longer, since it is silent whenever the decoder is. */
static void renew_deadlines(struct worker *w)
{
	const int64_t timeout = w->session.writing ? NEVER : w->session.silence_max;

	child_expect(&w->decoder, timeout);
	child_expect(&w->relay, clock_after(timeout, MINUTE));
}

static bool on_message(void *worker, const char *data, size_t len)
{
	struct worker *w = worker;
	struct session_answer answer;

	w->failed = report_session_handle(&w->session, data, len, &answer, w->e) < 0;
	if (answer.is_due && !w->failed)
		child_send(&w->relay, 0, &answer.cause, sizeof(answer.cause), answer.fd);
	io_close(&answer.fd);
	renew_deadlines(w);
	return !w->failed;
}

static void on_relay_exit(void *worker)
{
	struct worker *w = worker;

	if (w->failed || !w->relay.succeeded)
		child_kill(&w->decoder);
}

/* Returns a file with the role and its options, and then the text; or -1 with errno set. */
static int write_file(enum worker_role role, const void *options, size_t len, const char *text)
{
	scoped_buffer struct buffer all = { 0 };

	buffer_add(&all, &role, sizeof(role));
	buffer_add(&all, options, len);
	buffer_text(&all, text);
	return io_memory_file(all.data, all.len);
}

static int write_request(const struct report_request *request)
{
	json_t *inputs = json_build("[]");
	scoped_json json_t *rest =
		json_build("[o s? o]", json_names(&request->ignore), request->plan, inputs);

	for (size_t i = 0; i < INPUTS && request->inputs[i]; i++) {
		const struct input *input = request->inputs[i];

		json_push(inputs, json_build("[O? o b o s O? O?]", input->manifest,
					     json_names(&input->files), input->live,
					     json_count(input->absent), input->seal.hex,
					     input->probes, input->addenda));
	}
	scoped_free char *text = json_line(rest);

	return write_file(ROLE_DECODER, &request->options, sizeof(request->options), text);
}

static const char *guest_of(const struct report_request *request)
{
	const char *guest = json_get_text(request->inputs[INPUT_RUN]->manifest, "name");

	return name_is_valid(guest) ? guest : "";
}

static int start_decoder(struct worker *w, const struct loop *loop, int socket)
{
	static const struct child_kind reports = { REPORT_VERB, "the decoder" };
	static const struct child_kind confirms = { CONFIRM_VERB, "the decoder" };
	const struct report_request *request = w->session.request;
	scoped_fd int file = write_request(request);
	const int fds[] = { file, socket };
	const struct child_launch launch = { request->options.task == TASK_CONFIRM ? &confirms
										   : &reports,
					     w,
					     guest_of(request),
					     fds,
					     ARRAY_LEN(fds),
					     NEVER };

	if (file < 0)
		return err_set(w->e, errno, "cannot start the decoder");
	return child_start(&w->decoder, loop, &launch, w->e);
}

static int start_relay(struct worker *w, const struct loop *loop, int socket)
{
	static const struct child_kind kind = { REPORT_VERB, "the decoder's relay", 1, on_message,
						on_relay_exit };
	const struct report_request *request = w->session.request;
	struct relay_options options = { .takes_bodies = request->bodies,
					 .output_limit = request->output_limit };
	int fds[2 + OUTPUTS] = { -1, socket };
	struct child_launch launch = { &kind, w, guest_of(request), fds, 2, NEVER };

	for (size_t i = 0; i < OUTPUTS; i++) {
		options.has_output[i] = request->outputs[i] >= 0;
		if (options.has_output[i])
			fds[launch.fd_count++] = request->outputs[i];
	}
	scoped_fd int file = write_file(ROLE_RELAY, &options, sizeof(options), "");

	if (file < 0)
		return err_set(w->e, errno, "cannot start %s", kind.title);
	fds[0] = file;
	return child_start(&w->relay, loop, &launch, w->e);
}

/* Neither end of their socket stays here. */
static int start_both(struct worker *w, const struct loop *loop)
{
	int ends[2];

	/* If SIGCHLD is ignored, as a caller may have left it, the kernel discards the status. */
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return err_set(w->e, errno, "cannot start the decoder");

	const int result = start_decoder(w, loop, ends[0]) < 0 ? -1 : start_relay(w, loop, ends[1]);

	io_close(&ends[0]);
	io_close(&ends[1]);
	renew_deadlines(w);
	return result;
}

int report_worker_run(const struct report_request *request, struct report_result *result,
		      struct err *e)
{
	struct worker w = { report_session_begin(request, result), .e = e };
	struct loop loop;
	const int started = loop_open(&loop, e) < 0 ? -1 : start_both(&w, &loop);

	while (started == 0 && (w.decoder.pid || w.relay.pid))
		loop_step(&loop, NEVER);
	child_close(&w.decoder);
	loop_close(&loop);
	if (w.failed && e->code == EPIPE)
		(void)raise(SIGPIPE);
	if (started < 0 || w.failed)
		return -1;
	if (!w.relay.succeeded)
		return err_set(e, 0, "the decoder's relay failed (%s)", w.relay.end.text);
	if (!w.session.done || !w.decoder.succeeded)
		return err_set(e, 0, "the decoder failed (%s)", w.decoder.end.text);
	return 0;
}
