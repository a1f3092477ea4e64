#include "report/report_worker_main.h"

#include <errno.h>
#include <iconv.h>
#include <seccomp.h>
#include <signal.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/process/child.h"
#include "core/process/message.h"
#include "report/relay_main.h"

#define CHUNK (CHILD_MESSAGE_MAX - 2)
#define RELAY_SOCKET (CHILD_FIRST_FD + 1)

/* What a stream or a reader points to, to say which one it is. */
static uint8_t numbers[OUTPUTS] = { 0, 1, 2, 3 };
static struct analysis analysis;
static json_t *file_numbers[INPUTS]; /* by name */
static enum worker_role role;

static int say(enum worker_message kind, uint8_t number, const void *data, size_t len)
{
	static uint8_t message[CHILD_MESSAGE_MAX];

	message[0] = (uint8_t)kind;
	message[1] = number;
	memcpy(message + 2, data, len);
	return message_send(RELAY_SOCKET, message, len + 2, -1);
}

static int ask_for_file(const struct input_reader *input, const char *file)
{
	const uint8_t which = *(const uint8_t *)input->context;
	const uint64_t number = json_get_count(file_numbers[which], file);
	int cause = EIO;
	int fd = -1;

	errno = ENOENT;
	if (!json_object_get(file_numbers[which], file) ||
	    say(WORKER_OPEN, which, &number, sizeof(number)) < 0 ||
	    message_receive(RELAY_SOCKET, &cause, sizeof(cause), &fd) < 0)
		return -1;
	errno = cause;
	return fd;
}

/* With nobody to read it, there is no point in going on. */
static ssize_t on_write(void *context, const char *data, size_t len)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		if (say(WORKER_WRITE, *(const uint8_t *)context, data + done,
			len - done < CHUNK ? len - done : CHUNK) < 0)
			_exit(STATUS_FAILURE);
	}
	return (ssize_t)len;
}

static void on_body(uint64_t id, struct cursor bytes)
{
	static uint8_t part[CHUNK];

	memcpy(part, &id, sizeof(id));
	for (;;) {
		const struct cursor some = cursor_take_some(&bytes, sizeof(part) - sizeof(id));

		if (!some.left)
			return;
		memcpy(part + sizeof(id), some.at, some.left);
		if (say(WORKER_BODY, 0, part, sizeof(id) + some.left) < 0)
			_exit(STATUS_FAILURE);
	}
}

static void on_body_end(uint64_t id, bool whole)
{
	if (say(WORKER_BODY_END, whole, &id, sizeof(id)) < 0)
		_exit(STATUS_FAILURE);
}

static FILE *open_output(size_t output)
{
	static char buffers[OUTPUTS][CHUNK];
	FILE *out = mem_must(
		fopencookie(&numbers[output], "w", (cookie_io_functions_t){ .write = on_write }));

	(void)setvbuf(out, buffers[output], _IOFBF, CHUNK);
	return out;
}

static bool take_input(json_t *input, size_t number)
{
	json_t *manifest, *files, *addenda;
	int live;
	json_int_t absent;

	if (json_unpack(input, "[o o b I s o o!]", &manifest, &files, &live, &absent,
			&analysis.seals[number], &analysis.probes[number], &addenda) < 0)
		return false;
	const uint64_t recorded =
		json_get_count(json_object_get(manifest, "limits"), "max_packets");
	const uint64_t asked = analysis.options.max_unpacked;

	analysis.readers[number] =
		(struct input_reader){ json_is_null(manifest) ? NULL : manifest,
				       live,
				       .absent = (uint64_t)absent,
				       .unpack_limit = asked > recorded ? asked : recorded,
				       .open = ask_for_file,
				       .context = &numbers[number],
				       .addenda = addenda };
	json_to_names(files, &analysis.readers[number].files);
	file_numbers[number] = json_build("{}");
	json_each_item(files, i, file)
		json_put(file_numbers[number], json_as_text(file), json_count(i));
	return true;
}

static int prepare_decoder(struct err *e)
{
	const bool has_options = read(CHILD_FIRST_FD, &analysis.options,
				      sizeof(analysis.options)) == sizeof(analysis.options);
	scoped_free char *text = has_options ? io_slurp(CHILD_FIRST_FD, SIZE_MAX / 2, NULL) : NULL;
	/* Never released, since the analysis points into it. */
	json_t *rest = text ? json_loads(text, 0, NULL) : NULL;
	json_t *ignore, *plan, *inputs;

	if (json_unpack(rest, "[o o o!]", &ignore, &plan, &inputs) < 0 ||
	    !take_input(json_array_get(inputs, INPUT_RUN), INPUT_RUN))
		return err_set(e, 0, "cannot read the decoder's request");
	analysis.has_baseline = take_input(json_array_get(inputs, INPUT_BASELINE), INPUT_BASELINE);
	analysis.plan = json_string_value(plan);
	if (analysis.options.task == TASK_FILES)
		analysis.bodies = (struct http_bodies){ .write = on_body, .end = on_body_end };
	json_to_names(ignore, &analysis.ignore);
	for (size_t i = 0; i < OUTPUTS; i++)
		analysis.outputs[i] = open_output(i);
	/* A policy may be UTF-16, and the converter is a module that is loaded on first use. */
	/* NOLINTNEXTLINE(bugprone-unused-return-value): kept open, so that it stays loaded */
	iconv_open("UTF-8", "UTF-16");
	return 0;
}

int report_worker_prepare(struct err *e)
{
	if (read(CHILD_FIRST_FD, &role, sizeof(role)) != sizeof(role))
		return err_set(e, 0, "cannot read the decoder's request");
	return role == ROLE_RELAY ? relay_prepare(e) : prepare_decoder(e);
}

int report_worker_serve(analysis_task *task, struct err *e)
{
	struct report_result result = { 0 };
	const bool failed = task(&analysis, &result, e) < 0;
	int sent = fflush(NULL);

	for (size_t i = 0; i < result.left_out.count && sent == 0; i++)
		sent = say(WORKER_LEFT_OUT, 0, result.left_out.items[i],
			   strnlen(result.left_out.items[i], CHUNK));
	if (sent == 0)
		sent = failed ? say(WORKER_FAILED, (uint8_t)e->status, e->text, strlen(e->text))
			      : say(WORKER_DONE, 0, &result.outcome, sizeof(result.outcome));
	return sent == 0 ? 0 : err_set(e, errno, "cannot send the report");
}

static int serve(struct err *e)
{
	return role == ROLE_RELAY ? relay_serve(e) : report_worker_serve(analysis_run, e);
}

const int report_worker_calls[] = { SCMP_SYS(read),    SCMP_SYS(sendmsg),   SCMP_SYS(recvmsg),
				    SCMP_SYS(sysinfo), SCMP_SYS(getrandom), CONFINE_END };

const struct confined_program report_program = {
	REPORT_VERB, "tapwitness-read", SIGKILL, report_worker_prepare, report_worker_calls, serve
};
