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
#include "core/text.h"
#include "report/analysis.h"

#define CHUNK (CHILD_MESSAGE_MAX - 2)

static uint8_t numbers[] = { 0, 1, 2, 3, 4 };
_Static_assert(ARRAY_LEN(numbers) > OUTPUTS, "each output needs a number to point to");

static int say(enum worker_message kind, const uint8_t *number, const char *data, size_t len)
{
	static uint8_t message[CHILD_MESSAGE_MAX];

	message[0] = (uint8_t)kind;
	message[1] = *number;
	memcpy(message + 2, data, len);
	return message_send(CHILD_CHANNEL, message, len + 2, -1);
}

static int ask_for_file(const struct input_reader *input, const char *file)
{
	int cause = EIO;
	int fd = -1;

	if (say(WORKER_OPEN, input->context, file, strnlen(file, CHUNK)) < 0 ||
	    message_receive(CHILD_CHANNEL, &cause, sizeof(cause), &fd) < 0)
		return -1;
	errno = cause;
	return fd;
}

/* With nobody to read it, there is no point in going on. */
static ssize_t on_write(void *context, const char *data, size_t len)
{
	for (size_t done = 0; done < len; done += CHUNK) {
		if (say(WORKER_WRITE, context, data + done,
			len - done < CHUNK ? len - done : CHUNK) < 0)
			_exit(STATUS_FAILURE);
	}
	return (ssize_t)len;
}

static FILE *open_output(size_t output)
{
	static char buffers[OUTPUTS + 1][CHUNK];
	FILE *out = mem_must(
		fopencookie(&numbers[output], "w", (cookie_io_functions_t){ .write = on_write }));

	(void)setvbuf(out, buffers[output], _IOFBF, CHUNK);
	return out;
}

static struct input_reader reader_of(const json_t *input, size_t number, const json_t *job)
{
	const json_t *manifest = json_object_get(input, "manifest");
	const uint64_t recorded =
		json_get_count(json_object_get(manifest, "limits"), "max_packets");
	const uint64_t asked = json_get_count(job, "max_unpacked");
	struct input_reader d = { manifest,
				  json_is_true(json_object_get(input, "live")),
				  .absent = json_get_count(input, "absent"),
				  .unpack_limit = asked > recorded ? asked : recorded,
				  .open = ask_for_file,
				  .context = &numbers[number] };
	const json_t *file;
	size_t i;

	json_array_foreach(json_object_get(input, "files"), i, file)
		names_add(&d.files, json_string_value(file));
	return d;
}

/* A policy may be UTF-16, and the converter is a module that is loaded on first use. */
static int prepare(struct err *e)
{
	(void)e;
	json_object_seed(0);
	/* NOLINTNEXTLINE(bugprone-unused-return-value): kept open, so its module stays loaded */
	iconv_open("UTF-8", "UTF-16");
	return 0;
}

static int serve(struct err *e)
{
	scoped_free char *text = io_slurp(CHILD_FIRST_FD, SIZE_MAX / 2, NULL);
	scoped_json json_t *all = text ? json_loads(text, 0, NULL) : NULL;
	const json_t *inputs = json_object_get(all, "exhibits");
	struct analysis a = { .job = json_object_get(all, "job"),
			      .seal = json_get_text(json_array_get(inputs, INPUT_RUN), "seal"),
			      .has_baseline = json_array_size(inputs) > 1 };

	if (!all)
		return err_set(e, 0, "cannot read the decoder's job");
	for (size_t i = 0; i < INPUTS; i++)
		a.readers[i] = reader_of(json_array_get(inputs, i), i, a.job);
	for (size_t i = 0; i < OUTPUTS; i++)
		a.outputs[i] = open_output(i);

	json_t *result = analysis_run(&a, e);
	scoped_json json_t *answer = result ? result : json_of_error(e);
	scoped_free char *line = json_line(answer);

	(void)fputs(line, open_output(OUTPUTS));
	for (size_t i = 0; i < INPUTS; i++)
		names_free(&a.readers[i].files);
	return fflush(NULL) == 0 ? 0 : err_set(e, errno, "cannot send the report");
}

static const int calls[] = { SCMP_SYS(read),    SCMP_SYS(sendmsg),   SCMP_SYS(recvmsg),
			     SCMP_SYS(sysinfo), SCMP_SYS(getrandom), CONFINE_END };

const struct confined_program report_program = { REPORT_VERB, "tapwitness-read",
						 SIGKILL,     prepare,
						 calls,       serve };
