#include <getopt.h>
#include <stdio.h>

#include "cli/cli.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"

#define FLAGS_MAX 64
#define FIRST_FLAG_CODE 256
#define HELP_COLUMN 26
#define HELP_WIDTH 80
#define CODE_OPERAND 1 /* what getopt gives for one that it meets among the flags */

static const struct flag global_flags[] = {
	{ "config", "FILE", "the configuration (" CONFIG_DEFAULT_PATH ")" },
	{ "state", "DIR", "where evidence and keys are kept (" SPOOL_DEFAULT_PATH ")" },
	{ "help", NULL, "show this text" },
	{ 0 },
};

/* Names in the result stay valid for the life of the process. */
static size_t gather_flags(const struct verb *verb, struct flag all[FLAGS_MAX])
{
	static char dashed[FLAGS_MAX][32];
	size_t count = 0;

	if (verb->guest_name)
		all[count++] = (struct flag){ "name", "NAME", "the same as the argument" };
	for (const struct flag *flag = verb->flags; flag && flag->name; flag++)
		all[count++] = *flag;
	for (const struct setting *s = spec_settings; verb->takes_settings && s->key;
	     s++, count++) {
		TEXT_PUT(dashed[count], "%s", s->key);
		for (char *at = dashed[count]; (at = strchr(at, '_'));)
			*at = '-';
		all[count] = (struct flag){ dashed[count], s->shape, s->help };
	}
	for (const struct flag *flag = global_flags; flag->name; flag++)
		all[count++] = *flag;
	return count;
}

static void add_flag(struct call *call, const char *name, const char *value)
{
	APPEND(call->flags, call->flag_count, (struct given_flag){ name, value ? value : "" });
}

static int take_name(struct call *call, const char *name, struct err *e)
{
	if (call->name && !text_equal(call->name, name))
		return err_usage(
			e, "'%s' and '%s' cannot both be the guest's name; %s", call->name, name,
			call->verb->takes_command ? "put -- before a COMMAND" : "give one");
	call->name = name;
	return 0;
}

static int check_operands(const struct call *call, struct err *e)
{
	const struct verb *verb = call->verb;

	if (call->operand_count > verb->operand_count.max)
		return err_usage(e, "unexpected argument '%s'; see 'tapwitness %s --help'",
				 call->operands[verb->operand_count.max], verb->name);
	if (call->operand_count < verb->operand_count.min ||
	    (verb->guest_name == GUEST_NAME_REQUIRED && !call->name))
		return err_usage(e, "an argument is missing; write 'tapwitness %s %s'", verb->name,
				 verb->operands);
	return 0;
}

static const char *flag_name(const struct option *options, int code)
{
	return code == 'h' ? "help" : options[code - FIRST_FLAG_CODE].name;
}

int cli_parse(struct call *call, int argc, char **argv, struct err *e)
{
	const struct verb *verb = call->verb;
	struct flag all[FLAGS_MAX];
	struct option options[FLAGS_MAX + 1] = { 0 };
	const size_t count = gather_flags(verb, all);

	for (size_t i = 0; i < count; i++)
		options[i] = (struct option){ all[i].name,
					      all[i].shape ? required_argument : no_argument, NULL,
					      FIRST_FLAG_CODE + (int)i };
	/* A libvirt domain may be called "--help". */
	const bool foreign =
		verb->foreign_operands && argc > verb->foreign_operands &&
		argv[argc - verb->foreign_operands][0] == '-' &&
		argv[argc - verb->foreign_operands + 1][0] != '-' &&
		(text_equal(argv[argc - 2], "begin") || text_equal(argv[argc - 2], "end"));

	opterr = 0;
	for (int code;
	     (code = getopt_long(foreign ? argc - verb->foreign_operands : argc, argv,
				 verb->takes_command ? "-:h" : ":h", options, NULL)) != -1;) {
		if (code == ':')
			return err_usage(e, "%s needs a value; see 'tapwitness %s --help'",
					 argv[optind - 1], verb->name);
		if (code == '?' && optopt > 0 && optopt < FIRST_FLAG_CODE)
			return err_usage(e, "unknown flag -%c; see 'tapwitness %s --help'", optopt,
					 verb->name);
		if (code == '?')
			return err_usage(e, "unknown flag %s; see 'tapwitness %s --help'",
					 argv[optind - 1], verb->name);
		/* Only what follows "--" is a command, so that no stray word is run as root. */
		const char *flag = code == CODE_OPERAND ? "name" : flag_name(options, code);

		if (!verb->guest_name || !text_equal(flag, "name"))
			add_flag(call, flag, optarg);
		else if (take_name(call, optarg, e) < 0)
			return -1;
	}
	if (verb->guest_name && !verb->takes_command && optind < argc &&
	    take_name(call, argv[optind++], e) < 0)
		return -1;
	call->operands = argv + optind;
	call->operand_count = (size_t)(argc - optind);
	return cli_flag(call, "help") ? 0 : check_operands(call, e);
}

const char *cli_flag(const struct call *call, const char *name)
{
	for (size_t i = call->flag_count; i-- > 0;) {
		if (text_equal(call->flags[i].name, name))
			return call->flags[i].value;
	}
	return NULL;
}

json_t *cli_labels(const struct call *call, struct err *e)
{
	scoped_json json_t *checked = json_build("{}");
	scoped_json json_t *labels = json_build("[]");

	for (size_t i = 0; i < call->flag_count; i++) {
		if (!text_equal(call->flags[i].name, "label"))
			continue;
		if (label_set(checked, call->flags[i].value, e) < 0)
			return NULL;
		json_push(labels, json_text(call->flags[i].value));
	}
	return json_incref(labels);
}

int cli_build_spec(const struct call *call, const char *name, struct spec *spec, struct err *e)
{
	spec_init(spec);
	if (name_check(name, "guest name", e) < 0 || config_apply(&call->config, name, spec, e) < 0)
		return -1;
	TEXT_PUT(spec->name, "%s", name);
	/* A list given by flags replaces the configured one. */
	for (size_t i = 0; i < call->flag_count; i++) {
		const struct setting *setting = spec_find(call->flags[i].name);

		if (setting)
			spec_clear(spec, setting);
	}
	for (size_t i = 0; i < call->flag_count; i++) {
		const struct setting *setting = spec_find(call->flags[i].name);

		if (setting && spec_set(spec, setting, call->flags[i].value, NULL, e) < 0)
			return -1;
	}
	return 0;
}

/* Begins at the column indent, where the cursor is, and ends the line. */
static void print_wrapped(const char *text, int indent)
{
	int column = indent;

	for (text += strspn(text, " \n"); *text; text += strspn(text, " \n")) {
		const int len = (int)strcspn(text, " \n");

		if (column > indent && column + 1 + len > HELP_WIDTH)
			column = printf("\n%*s", indent, "") - 1;
		column += printf("%s%.*s", column > indent ? " " : "", len, text);
		text += len;
	}
	putchar('\n');
}

static void print_entry(const char *term, const char *help)
{
	const int width = printf("  %s", term);

	if (width >= HELP_COLUMN - 1)
		printf("\n%*s", HELP_COLUMN, "");
	else
		printf("%*s", HELP_COLUMN - width, "");
	print_wrapped(help, HELP_COLUMN);
}

void cli_print_help(const struct verb *verb)
{
	struct flag all[FLAGS_MAX];
	const size_t count = gather_flags(verb, all);

	printf("Usage: tapwitness %s [FLAGS]%s%s\n\n%s.\n\n", verb->name, verb->operands ? " " : "",
	       verb->operands ? verb->operands : "", verb->summary);
	print_wrapped(verb->details, 0);
	putchar('\n');
	for (const struct operand_help *o = verb->operand_help; o && o->word; o++)
		print_entry(o->word, o->help);
	for (size_t i = 0; i < count; i++) {
		scoped_free char *term =
			text_format("--%s%s%s", all[i].name, all[i].shape ? " " : "",
				    all[i].shape ? all[i].shape : "");

		print_entry(term, all[i].help);
	}
}
