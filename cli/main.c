#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/jobs/disks/results_reader.h"
#include "agent/supervisor/launch_recovery.h"
#include "agent/supervisor/launch_unit.h"
#include "capture/recorder/recorder.h"
#include "capture/recorder/salvage.h"
#include "cli/cli.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/process/confine.h"
#include "core/text.h"
#include "core/version.h"
#include "gateway/gateway.h"
#include "report/report_worker_main.h"
#include "selfcheck/confirm.h"
#include "upload/s3/http_worker.h"

/* clang-format off */
static const struct verb *const verbs[] = {
	&verb_record, &verb_start, &verb_stop, &verb_rollover, &verb_status, &verb_console,
	&verb_label, &verb_attach, &verb_list, &verb_verify, &verb_report, &verb_export,
	&verb_job_run, &verb_job_submit, &verb_job_work, &verb_job_list, &verb_job_recover,
	&verb_upload, &verb_notify, &verb_fetch, &verb_presign, &verb_hold, &verb_cleanup,
	&verb_search, &verb_index, &verb_audit, &verb_key_rotate,
	&verb_lifecycle_show, &verb_lifecycle_check, &verb_lifecycle_apply,
	&verb_reload, &verb_policy_check, &verb_policy_explain, &verb_policy_suggest, &verb_ca,
	&verb_firewall_render, &verb_firewall_verify, &verb_firewall_remove,
	&verb_selfcheck_plan, &verb_selfcheck_confirm, &verb_init, &verb_doctor,
	&verb_hook_install, &verb_hook_proxmox, &verb_hook_libvirt, &verb_hook_libvirt_network,
};
/* clang-format on */

/* The hidden verbs under which this program runs as a confined child. */
static const struct confined_program *const children[] = { &recorder_program, &salvage_program,
							   &gateway_program,  &report_program,
							   &confirm_program,  &results_program };

static void print_summary(const struct verb *verb)
{
	printf("  %-22s%s\n", verb->name, verb->summary);
}

static void print_overview(void)
{
	printf("Usage: tapwitness [--config FILE] [--state DIR] VERB [FLAGS] [ARGUMENTS]\n\n"
	       "Records an untrusted guest from outside, into a sealed bundle of evidence.\n\n");
	for (size_t i = 0; i < ARRAY_LEN(verbs); i++)
		print_summary(verbs[i]);
	printf("\n'tapwitness help VERB' explains a verb. --version prints the version.\n"
	       "Exit status: 0 success, 1 failure, 2 usage or configuration,\n"
	       "3 a check found something, 4 try again later or could not check.\n");
}

/* The index of the first argument from start on that is not --config or --state. */
static int skip_globals(int argc, char **argv, int start)
{
	int at = start;

	while (at < argc) {
		if (text_equal(argv[at], "--config") || text_equal(argv[at], "--state"))
			at += 2;
		else if (text_starts(argv[at], "--config=") || text_starts(argv[at], "--state="))
			at++;
		else
			break;
	}
	return at < argc ? at : argc;
}

static void remove_argument(int *argc, char **argv, int at)
{
	memmove(argv + at, argv + at + 1, (size_t)(*argc - at) * sizeof(*argv));
	(*argc)--;
}

/* Takes the verb's words out of argv, which leaves the global flags for it to parse. */
static bool take_verb(int *argc, char **argv, int first, const struct verb **verb)
{
	const int second = skip_globals(*argc, argv, first + 1);
	scoped_free char *two_words =
		text_format("%s %s", argv[first], second < *argc ? argv[second] : "");

	for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
		if (text_equal(verbs[i]->name, two_words))
			remove_argument(argc, argv, second);
		else if (!text_equal(verbs[i]->name, argv[first]))
			continue;
		remove_argument(argc, argv, first);
		*verb = verbs[i];
		return true;
	}
	return false;
}

/* Whether the verb has two words, and this is the first. */
static bool is_in_group(const struct verb *verb, const char *word)
{
	return text_starts(verb->name, word) && verb->name[strlen(word)] == ' ';
}

static bool is_group(const char *word)
{
	for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
		if (is_in_group(verbs[i], word))
			return true;
	}
	return false;
}

static int print_group(const char *word)
{
	printf("Usage: tapwitness %s VERB [FLAGS] [ARGUMENTS]\n\n", word);
	for (size_t i = 0; i < ARRAY_LEN(verbs); i++) {
		if (is_in_group(verbs[i], word))
			print_summary(verbs[i]);
	}
	return STATUS_OK;
}

static bool asks_for_help(const char *word)
{
	return word &&
	       (text_equal(word, "--help") || text_equal(word, "-h") || text_equal(word, "help"));
}

/* For words that are no verb. next is the one after word, or NULL. */
static int no_verb(const char *word, const char *next, struct err *e)
{
	if (!is_group(word))
		return err_usage(e, "unknown verb '%s'; see 'tapwitness --help'", word);
	if (asks_for_help(next))
		return print_group(word);
	if (next && *next != '-')
		return err_usage(e, "unknown verb '%s %s'; see 'tapwitness %s --help'", word, next,
				 word);
	return err_usage(e, "'%s' needs a second word; see 'tapwitness %s --help'", word, word);
}

/* at is the index of the first word after "help". */
static int help(int argc, char **argv, int at, struct err *e)
{
	if (at == argc || *argv[at] == '-' || asks_for_help(argv[at])) {
		print_overview();
		return STATUS_OK;
	}
	const char *word = argv[at];
	const struct verb *verb;
	const bool known = take_verb(&argc, argv, at, &verb);
	const char *next = argv[skip_globals(argc, argv, known ? at : at + 1)];

	if (!known)
		return no_verb(word, next ? next : "--help", e);
	if (next && !asks_for_help(next))
		return err_usage(e, "unexpected argument '%s'; write 'tapwitness help %s'", next,
				 verb->name);
	cli_print_help(verb);
	return STATUS_OK;
}

static int load_context(struct call *call, struct err *e)
{
	static struct err config_error;
	const char *state = cli_flag(call, "state") ? cli_flag(call, "state") : SPOOL_DEFAULT_PATH;

	if (config_load(&call->config, cli_flag(call, "config"), e) == 0 &&
	    spool_init(&call->spool, state, call->config.group, e) == 0)
		return 0;
	if (!call->verb->lenient || !*state)
		return -1;
	log_error(e);
	config_error = *e;
	call->config_error = &config_error;
	config_free(&call->config);
	spool_free(&call->spool);
	return spool_init(&call->spool, state, NULL, e);
}

static int run_verb(const struct verb *verb, int argc, char **argv, struct err *e)
{
	struct call call = { .verb = verb };
	int result = cli_parse(&call, argc, argv, e);

	if (result == 0 && cli_flag(&call, "help"))
		cli_print_help(verb);
	else if (result == 0)
		result = load_context(&call, e) < 0 ? -1 : verb->run(&call, e);
	spool_free(&call.spool);
	config_free(&call.config);
	free(call.flags);
	return result;
}

static int dispatch(int argc, char **argv, struct err *e)
{
	const int first = skip_globals(argc, argv, 1);

	if (first == argc)
		return err_usage(e, "a verb is missing; see 'tapwitness --help'");
	const char *word = argv[first];

	if (text_equal(word, "--version")) {
		printf("tapwitness " TAPWITNESS_VERSION "\n");
		return STATUS_OK;
	}
	if (asks_for_help(word))
		return help(argc, argv, skip_globals(argc, argv, first + 1), e);
	const struct verb *verb;

	if (!take_verb(&argc, argv, first, &verb))
		return no_verb(word, argv[skip_globals(argc, argv, first + 1)], e);
	return run_verb(verb, argc, argv, e);
}

/* With one of these closed, an evidence file could take its number and receive our messages. */
static bool fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return false;
	}
	return true;
}

int main(int argc, char **argv)
{
	struct err e;

	if (argc < 1 || !fill_standard_descriptors())
		return STATUS_FAILURE;
	for (size_t i = 0; i < ARRAY_LEN(children) && argc > 1; i++) {
		if (text_equal(argv[1], children[i]->verb))
			confine_and_run(children[i]);
	}
	if (argc == 2 && text_equal(argv[1], HTTP_WORKER_VERB))
		http_worker_main();
	if (argc == 5 && text_equal(argv[1], LAUNCH_SUPERVISE))
		return (int)launch_supervise(argv[2], argv[3], argv[4]);
	if (argc == 5 && text_equal(argv[1], LAUNCH_RECOVER))
		return (int)launch_recovery_main(argv[2], argv[3], argv[4]);
	int result = dispatch(argc, argv, &e);

	if (result >= 0 && (fflush(stdout) != 0 || ferror(stdout)))
		result = err_set(&e, errno, "cannot write the output");
	return result < 0 ? (int)log_error(&e) : result;
}
