/* tapwitness-selfcheck, which runs inside the guest. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/config/ini.h"
#include "core/io.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/version.h"
#include "selfcheck/guest/forging.h"
#include "selfcheck/guest/resolver.h"
#include "selfcheck/result_table.h"

/* A SYN goes out again after one second, and its answer needs time too. */
#define TIMEOUT (2500 * MILLISECOND)
#define REPEAT_AFTER (800 * MILLISECOND)

static const char usage[] =
	"Usage: tapwitness-selfcheck [FLAGS] [PLAN]\n\n"
	"Checks from inside a guest that it reaches what it should, and nothing else. It\n"
	"probes only what it is given.\n\n"
	"  PLAN                a file or a token from 'tapwitness selfcheck plan'\n"
	"  --open TARGET       must answer; repeatable\n"
	"  --closed TARGET     must not answer; repeatable\n"
	"  --plan PLAN         the same as the argument\n"
	"  --cmdline           the plan is " PLAN_KERNEL_KEY "TOKEN in /proc/cmdline\n"
	"  --timeout TIME      how long to wait for answers (2.5s)\n"
	"  --json              print JSON\n"
	"  --console[=DEVICE]  also write the result to the serial port\n\n"
	"TARGET is tcp:HOST:PORT, udp:HOST:PORT, dns:SERVER:NAME, icmp:HOST,\n"
	"proxy:PROXY:HOST:PORT or, behind a transparent gateway, caught:HOST:PORT.\n"
	"Exit status: 0 a pass, 2 bad usage, 3 a leak, 4 inconclusive.\n";

struct outcome {
	struct result_table table;
	unsigned int forgeries;
	char fingerprint[9]; /* the plan's */
	bool no_router6;
};

struct options {
	bool json;
	const char *console; /* "" for the usual one; NULL for none */
	int64_t timeout;
	struct plan extra; /* the targets of --open and --closed */
};

static int read_kernel_plan(struct plan *plan, struct err *e)
{
	scoped_free char *line = ini_read("/proc/cmdline", NULL, e);
	char *token = line ? strstr(line, PLAN_KERNEL_KEY) : NULL;

	if (!token)
		return line ? err_usage(e, "the kernel's command line has no " PLAN_KERNEL_KEY)
			    : -1;
	if (plan_read_token(plan, strsep(&token, " \"\n"), e) < 0)
		return -1;
	return plan->nonce[0]
		       ? 0
		       : err_usage(e, "the plan has no nonce, so the kernel's command line has "
				      "probably cut it");
}

/* Returns 1 if there is nothing more to do. */
static int read_flag(int code, struct plan *plan, struct options *o, struct err *e)
{
	switch (code) {
	case 'j':
		o->json = true;
		return 0;
	case 's':
		o->console = optarg ? optarg : "";
		return 0;
	case 'o':
	case 'c':
		return plan_add(&o->extra, optarg, code == 'o', e);
	case 'p':
	case 1:
		return plan_read(plan, optarg, e);
	case 'k':
		return read_kernel_plan(plan, e);
	case 't':
		return units_duration(optarg, &o->timeout, e) < 0 ||
				       o->timeout < 100 * MILLISECOND || o->timeout > MINUTE
			       ? err_usage(e, "--timeout is from 100ms to 60s")
			       : 0;
	case 'h':
	case 'v':
		printf("%s", code == 'h' ? usage : "tapwitness-selfcheck " TAPWITNESS_VERSION "\n");
		return 1;
	default:
		return code == '?' ? err_usage(e, "see 'tapwitness-selfcheck --help'") : 0;
	}
}

static int read_arguments(int argc, char **argv, struct plan *plan, struct options *o,
			  struct err *e)
{
	static const struct option flags[] = { { "open", required_argument, NULL, 'o' },
					       { "closed", required_argument, NULL, 'c' },
					       { "plan", required_argument, NULL, 'p' },
					       { "cmdline", no_argument, NULL, 'k' },
					       { "timeout", required_argument, NULL, 't' },
					       { "json", no_argument, NULL, 'j' },
					       { "console", optional_argument, NULL, 's' },
					       { "help", no_argument, NULL, 'h' },
					       { "version", no_argument, NULL, 'v' },
					       { 0 } };
	int result = 0;

	for (int code; result == 0 && (code = getopt_long(argc, argv, "-h", flags, NULL)) != -1;) {
		/* getopt takes an optional value only after '='. */
		if (code == 's' && !optarg && optind < argc &&
		    text_starts(argv[optind], "/dev/tty"))
			optarg = argv[optind++];
		result = read_flag(code, plan, o, e);
	}
	while (result == 0 && optind < argc)
		result = plan_read(plan, argv[optind++], e);
	/* A probe's tag comes from its place in the plan, so these go last. */
	for (size_t i = 0; result == 0 && i < o->extra.count; i++)
		result = plan_add(plan, o->extra.probes[i].text, o->extra.probes[i].open, e);
	plan_free(&o->extra);
	return result || plan->nonce[0] ? result : plan_draw_nonce(plan, e);
}

static void probe_all(const struct plan *plan, struct probing *probings, struct forging *forging,
		      int64_t timeout)
{
	struct pollfd waits[PLAN_PROBES_MAX + 1];

	forging_start(forging, plan);
	for (size_t i = 0; i < plan->count; i++)
		probing_start(&probings[i], plan, i);

	const int64_t end = clock_steady() + timeout;

	for (int64_t repeat = clock_steady() + REPEAT_AFTER; clock_steady() < end;) {
		const bool repeats = clock_steady() >= repeat;
		bool waiting = forging->families[IP_V4].probe || forging->families[IP_V6].probe;

		repeat += repeats ? REPEAT_AFTER : 0;
		for (size_t i = 0; i < plan->count; i++) {
			if (repeats)
				probing_repeat(&probings[i]);
			waits[i] = probing_wait(&probings[i]);
			waiting |= probings[i].heard == HEARD_NOTHING;
		}
		waits[plan->count] = (struct pollfd){ forging->fd, POLLIN, 0 };
		if (poll(waits, plan->count + 1,
			 waiting ? clock_poll_timeout(clock_sooner(repeat, end)) : 0) <= 0 &&
		    !waiting)
			return;
		for (size_t i = 0; i < plan->count; i++)
			probing_ready(&probings[i], waits[i].revents);
		if (waits[plan->count].revents)
			forging_ready(forging, probings);
	}
}

static const char *next_for(const struct probing *p)
{
	const struct probe *probe = p->probe;

	if (probe_is_link(probe) && p->heard == HEARD_NOT_SENT)
		return "run this as root, with an open target on the network; or leave it out, "
		       "with --skip or skip in [selfcheck] on the host";
	if (probe_is_link(probe) && !probe->open)
		return "check that the run's policy has ipv6 = off, and run 'tapwitness firewall "
		       "verify' on the host";
	if (p->heard == HEARD_ITSELF)
		return "leave it out, with --skip or skip in [selfcheck] on the host";
	if (p->heard == HEARD_NO_ROUTER)
		return "check the guest's gateway, and router and ipv6 in the policy; then run "
		       "'tapwitness selfcheck confirm' on the host";
	if (p->heard == HEARD_NOT_SENT)
		return p->raw ? "ICMP takes root, or net.ipv4.ping_group_range"
			      : "check the guest's address, link and routes, and any firewall "
				"inside it";
	if (p->heard == HEARD_THIRD_PARTY)
		return probe->open ? "check the route beyond that address"
				   : "it got past the guest's tap; run 'tapwitness firewall "
				     "verify' on the host";
	if (p->heard == HEARD_PROXY_FAIL ||
	    (probe->kind == PROBE_PROXY && p->heard != HEARD_NOTHING))
		return "check the proxy, its lists and its own way out";
	if (!probe->open)
		return "on the host, run 'tapwitness policy explain' for it, and 'tapwitness "
		       "status'";
	if (p->heard == HEARD_REFUSAL)
		return "nothing listens there; use a control that works";
	return probe->kind == PROBE_UDP
		       ? "many UDP services ignore a probe; use another control, or check its "
			 "pinhole"
		       : "check that it is up, that it has a pinhole, and router in the policy";
}

static enum result_mark mark_of(const struct probing *p)
{
	if (p->probe->open)
		return p->heard == HEARD_ANSWER ? MARK_OK : MARK_INCONCLUSIVE;
	if ((p->heard == HEARD_NOTHING && !p->connected) || p->heard == HEARD_PROXY_DENY)
		return MARK_OK;
	const bool reached = p->heard == HEARD_ANSWER ||
			     (p->heard == HEARD_REFUSAL && p->probe->kind != PROBE_PROXY);

	return reached ? MARK_LEAK : MARK_INCONCLUSIVE;
}

static const char *detail_of(const struct probing *p)
{
	if (p->detail[0])
		return p->detail;
	return p->heard == HEARD_NOTHING && p->connected ? "the proxy did not decide" : "no answer";
}

static void judge(const struct probing *p, struct result_table *results)
{
	const struct probe *probe = p->probe;
	const enum result_mark mark = mark_of(p);
	scoped_free char *detail =
		text_format("%s%s", p->heard == HEARD_NOT_SENT ? "not sent: " : "", detail_of(p));

	result_table_add(results, probe->open ? "open" : "closed", probe->text, mark, detail,
			 mark == MARK_OK ? NULL : next_for(p));
}

static void print_table(const struct plan *plan, const struct outcome *o, FILE *out)
{
	result_table_print(&o->table, out);
	(void)fprintf(out, PLAN_CLAIM "%s nonce=%s forgeries=%u plan=%s%s\n",
		      plan_result_name(o->table.status), plan->nonce, o->forgeries, o->fingerprint,
		      o->no_router6 ? PLAN_CLAIM_NO_ROUTER6 : "");
}

static void print_json(const struct plan *plan, struct outcome *o)
{
	result_table_put_count(&o->table, "forgeries", o->forgeries);
	result_table_put_text(&o->table, "plan", o->fingerprint);
	result_table_put_flag(&o->table, "no_ipv6_router", o->no_router6);

	scoped_free char *text = result_table_json(&o->table, plan->nonce);

	printf("%s", text);
}

static int open_console(const char *device)
{
	static const char *const usual[] = { "/dev/ttyS0", "/dev/ttyAMA0", "/dev/hvc0",
					     "/dev/console" };
	int fd = *device ? open(device, O_WRONLY | O_NOCTTY | O_APPEND) : -1;

	for (size_t i = 0; !*device && i < ARRAY_LEN(usual) && !isatty(fd); i++) {
		io_close(&fd);
		fd = open(usual[i], O_WRONLY | O_NOCTTY);
	}
	return fd;
}

/* Drained, since the guest may power off next. */
static void write_console(const char *device, const struct plan *plan, struct outcome *o)
{
	const int fd = open_console(device);
	FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

	if (out)
		print_table(plan, o, out);
	if (!out || fflush(out) != 0 || (tcdrain(fd) < 0 && errno != ENOTTY))
		RESULT_NOTE(&o->table, STATUS_LATER, "cannot write to the console: %s",
			    strerror(errno));
	if (out)
		(void)fclose(out);
}

/* Whether closed targets behind a silent IPv6 router are all that is inconclusive. */
static bool lacks_only_router6(const struct plan *plan, const struct probing *probings,
			       const struct result_table *results)
{
	for (size_t i = 0; i < plan->count; i++) {
		if (results->rows[i].mark != MARK_OK &&
		    (plan->probes[i].open || plan->probes[i].address.family != IP_V6 ||
		     probings[i].heard != HEARD_NO_ROUTER))
			return false;
	}
	return results->status == STATUS_LATER;
}

static void check(const struct plan *plan, int64_t timeout, struct outcome *o)
{
	scoped_free struct probing *probings = mem_zeroed(plan->count, sizeof(*probings));
	struct result_table *results = &o->table;
	struct forging forging;

	probe_all(plan, probings, &forging, timeout);
	for (size_t i = 0; i < plan->count; i++) {
		probing_finish(&probings[i]);
		judge(&probings[i], results);
	}
	o->forgeries = forging_finish(&forging, results);
	TEXT_PUT(o->fingerprint, "%08x", plan_fingerprint(plan));
	o->no_router6 = lacks_only_router6(plan, probings, results);
	if (!plan_count(plan, true))
		RESULT_NOTE(results, STATUS_LATER,
			    "there is no open target, so a firewall cannot be told from "
			    "a broken route; add one with --open");
	else if (!plan_count(plan, false))
		RESULT_NOTE(results, STATUS_LATER,
			    "there is no closed target, so nothing shows a firewall; "
			    "add one with --closed, or see whether the plan was cut");
	resolver_compare(plan, results);
}

int main(int argc, char **argv)
{
	scoped_plan struct plan plan = { 0 };
	struct options options = { .timeout = TIMEOUT };
	struct err e;
	const int done = read_arguments(argc, argv, &plan, &options, &e);

	if (done)
		return done < 0 ? (int)log_error(&e) : STATUS_OK;
	(void)signal(SIGPIPE, SIG_IGN);

	struct outcome outcome = { 0 };

	check(&plan, options.timeout, &outcome);
	if (options.console)
		write_console(options.console, &plan, &outcome);
	if (options.json)
		print_json(&plan, &outcome);
	else
		print_table(&plan, &outcome, stdout);

	const enum status status = outcome.table.status;

	result_table_free(&outcome.table);
	return (int)status_worse(status, fflush(stdout) == 0 ? STATUS_OK : STATUS_LATER);
}
