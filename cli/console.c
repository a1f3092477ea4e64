#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <unistd.h>

#include "agent/supervisor/client.h"
#include "capture/protocol.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/log.h"
#include "core/process/confine.h"
#include "core/process/message.h"
#include "core/text.h"
#include "core/units.h"

#define LEAVE_KEY 0x1d /* Ctrl-] */

enum step {
	STEP_FAILED = -1,
	STEP_DONE,
	STEP_MORE,
};

struct console {
	int control;
	int view;
	int signals;
	int input; /* -1 unless it is interactive and stdin is still open */
	uint64_t port;
	uint64_t recorder; /* which of the run's recorders serves the view */
	bool held_return;
};

static enum step ended_or_failed(const struct err *e)
{
	return e->code == ESRCH ? STEP_DONE : STEP_FAILED;
}

/* Also after a view has ended, since a recorder that is restarted takes its viewers with it. */
static enum step open_view(struct console *c, struct err *e)
{
	const uint64_t before = c->recorder;

	io_close(&c->view);
	for (int64_t deadline = clock_steady() + SECOND; clock_steady() < deadline;
	     clock_sleep(50 * MILLISECOND)) {
		io_close(&c->view);
		scoped_json json_t *reply =
			client_call(c->control,
				    json_build("{ss so sb}", "op", "view", "port",
					       json_count(c->port), "backlog", true),
				    -1, &c->view, CLIENT_TIMEOUT, e);

		if (!reply)
			return ended_or_failed(e);
		if (c->view < 0)
			return STEP_DONE;
		c->recorder = json_get_count(reply, "recorder");
		if (c->recorder != before)
			return STEP_MORE;
	}
	err_as(e, STATUS_LATER, "the console has its 8 viewers already; close one");
	return STEP_FAILED;
}

/* CR LF becomes a newline. A CR alone is escaped, as it could overwrite what was shown. */
static void show(struct console *c, const uint8_t *bytes, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		char shown[TEXT_ESCAPE_GROWTH + 1];

		if (c->held_return && bytes[i] != '\n' && bytes[i] != '\r')
			printf("\\x0d");
		c->held_return = bytes[i] == '\r';
		text_escape_into(shown, &bytes[i], !c->held_return, "\n\t");
		printf("%s", shown);
	}
}

static enum step read_view(struct console *c, struct err *e)
{
	struct view_message message;
	const ssize_t len = message_receive(c->view, &message, sizeof(message), NULL);

	if (len < (ssize_t)offsetof(struct view_message, bytes))
		return len < 0 && errno == EAGAIN ? STEP_MORE : open_view(c, e);
	if (message.skipped)
		log_line("this view fell behind, and skips %" PRIu64 " byte%s", message.skipped,
			 text_plural(message.skipped));
	show(c, message.bytes, (size_t)len - offsetof(struct view_message, bytes));
	return fflush(stdout) == 0 ? STEP_MORE : STEP_DONE;
}

static enum step read_input(struct console *c, struct err *e)
{
	uint8_t typed[256];
	const ssize_t got = read(c->input, typed, sizeof(typed));

	if (got <= 0) {
		c->input = -1;
		return STEP_MORE;
	}
	const uint8_t *leave = memchr(typed, LEAVE_KEY, (size_t)got);
	const size_t len = leave ? (size_t)(leave - typed) : (size_t)got;

	if (len) {
		scoped_fd int bytes = io_memory_file(typed, len);
		scoped_json json_t *reply = client_call(
			c->control,
			json_build("{ss so}", "op", "input", "port", json_count(c->port)), bytes,
			NULL, CLIENT_TIMEOUT, e);

		if (!reply)
			return ended_or_failed(e);
	}
	return leave ? STEP_DONE : STEP_MORE;
}

static int relay(struct console *c, struct err *e)
{
	enum step step = STEP_MORE;

	while (step == STEP_MORE) {
		struct pollfd ready[] = { { c->signals, POLLIN, 0 },
					  { c->view, POLLIN, 0 },
					  { c->input, POLLIN, 0 } };

		if (TEMP_FAILURE_RETRY(poll(ready, 3, -1)) < 0)
			return err_set(e, errno, "cannot wait for the console");
		if (ready[0].revents)
			break;
		if (ready[2].revents)
			step = read_input(c, e);
		if (ready[1].revents && step == STEP_MORE)
			step = read_view(c, e);
	}
	return step == STEP_FAILED ? -1 : STATUS_OK;
}

/* Keys go to the guest one by one, Ctrl-C included. */
static int relay_raw(struct console *c, struct err *e)
{
	struct termios saved;

	if (c->input < 0 || tcgetattr(STDIN_FILENO, &saved) < 0)
		return relay(c, e);
	struct termios raw = saved;

	cfmakeraw(&raw);
	raw.c_oflag = saved.c_oflag;
	if (tcsetattr(STDIN_FILENO, TCSANOW, &raw) < 0)
		return err_set(e, errno, "cannot set up the terminal");
	log_line("what you type is recorded; Ctrl-] leaves");
	const int result = relay(c, e);

	tcsetattr(STDIN_FILENO, TCSANOW, &saved);
	return result;
}

static int catch_signals(struct err *e)
{
	sigset_t ending;

	sigemptyset(&ending);
	sigaddset(&ending, SIGINT);
	sigaddset(&ending, SIGTERM);
	sigaddset(&ending, SIGHUP);
	sigaddset(&ending, SIGPIPE);
	const int fd =
		sigprocmask(SIG_BLOCK, &ending, NULL) < 0 ? -1 : signalfd(-1, &ending, SFD_CLOEXEC);

	return fd < 0 ? err_set(e, errno, "cannot catch signals") : fd;
}

static int console(struct call *call, struct err *e)
{
	struct console c = { .view = -1,
			     .input = cli_flag(call, "interactive") ? STDIN_FILENO : -1 };

	if (cli_flag(call, "port") &&
	    units_number(cli_flag(call, "port"), 0, SPEC_PORTS_MAX - 1, &c.port, e) < 0)
		return err_wrap(e, "--port");
	scoped_fd int control = c.control = client_connect(&call->spool, call->name, e);
	scoped_fd int signals = c.signals = control < 0 ? -1 : catch_signals(e);

	if (signals < 0 || (geteuid() == 0 && confine_drop_privileges(e) < 0))
		return -1;
	const enum step step = open_view(&c, e);
	const int result = step == STEP_MORE ? relay_raw(&c, e) : (int)step;

	io_close(&c.view);
	return result;
}

const struct verb verb_console = {
	.name = "console",
	.operands = "NAME",
	.operand_help = OPERANDS({ OPERAND_NAME }),
	.summary = "Watch a live run's serial console",
	.details =
		"Shows the last 2 KiB and all that follows, until the run ends. Any byte that is "
		"not printable ASCII is shown as \\xNN, so the guest cannot drive the terminal.",
	.flags = FLAGS(
		{ "interactive", NULL, "send stdin to the guest, and record it; Ctrl-] leaves" },
		{ "port", "N", "which of the run's serial ports (0)" }),
	.guest_name = GUEST_NAME_REQUIRED,
	.lenient = true,
	.run = console,
};
