/* What the verbs share: the table that drives both dispatch and help, and parsed arguments. */
#pragma once

#include <jansson.h>

#include "core/config/config.h"
#include "evidence/spool.h"

struct flag {
	const char *name;
	const char *shape; /* of its value; NULL if it takes none */
	const char *help;
};

/* A word of a verb's usage line. */
struct operand_help {
	const char *word;
	const char *help;
};

#define OPERANDS(...) ((const struct operand_help[]){ __VA_ARGS__, { 0 } })
#define OPERAND_RUN "RUN", "NAME/RUN-ID, RUN-ID, or NAME for that guest's latest run"
#define OPERAND_BUNDLE                                                                             \
	"RUN", "a bundle's path, NAME/RUN-ID, RUN-ID, or NAME for that guest's latest run"
#define OPERAND_NAME "NAME", "the guest's name"

#define FLAGS(...) ((const struct flag[]){ __VA_ARGS__, { 0 } })
#define FLAG_JSON "json", NULL, "print JSON"
#define FLAG_DRY_RUN "dry-run", NULL, "only say what would be done"
#define FLAG_KEY "key", "PUB", "trust only this public key, or folder of keys"

struct given_flag {
	const char *name;
	const char *value; /* "" if it takes none */
};

struct call {
	const struct verb *verb;
	struct given_flag *flags;
	size_t flag_count;
	const char *name; /* of the guest, for a verb that takes one; NULL if none was given */
	char **operands;  /* without that name; ends with NULL */
	size_t operand_count;
	struct config config;
	const struct err *config_error; /* for a lenient verb: why config is empty, or NULL */
	struct spool spool;
};

enum guest_name {
	GUEST_NAME_NONE,
	GUEST_NAME_OPTIONAL,
	GUEST_NAME_REQUIRED,
};

struct verb {
	const char *name;                        /* one word, or two as in "policy check" */
	const char *operands;                    /* for the usage line; NULL if it takes none */
	const struct operand_help *operand_help; /* for each of those; ends with a NULL word */
	const char *summary;                     /* at most 56 characters, to fit the overview */
	const char *details;                     /* wrapped when it is printed */
	const struct flag *flags;                /* ends with a NULL name; may be NULL */
	enum guest_name guest_name;              /* given as the first operand, or with --name */
	struct {
		size_t min, max;
	} operand_count; /* without the guest's name */
	/* So many last arguments come from another program, and are never taken as flags. */
	int foreign_operands;
	bool takes_settings; /* every key of struct spec is also a flag */
	bool takes_command;  /* its operands are all that follows "--" */
	/* Works on with a broken configuration, so that a typo cannot keep a run from ending. */
	bool lenient;
	/* Returns the exit status, or -1 with e set. */
	int (*run)(struct call *call, struct err *e);
};

extern const struct verb verb_record, verb_start, verb_stop, verb_rollover, verb_status,
	verb_console, verb_label, verb_attach, verb_list, verb_verify, verb_cleanup, verb_reload,
	verb_policy_check, verb_policy_explain, verb_firewall_render, verb_firewall_verify,
	verb_firewall_remove, verb_hook_proxmox, verb_hook_libvirt, verb_hook_libvirt_network,
	verb_hook_install, verb_upload, verb_notify, verb_fetch, verb_presign, verb_hold,
	verb_lifecycle_show, verb_lifecycle_check, verb_lifecycle_apply, verb_report, verb_export,
	verb_policy_suggest, verb_selfcheck_plan, verb_selfcheck_confirm, verb_doctor, verb_job_run,
	verb_job_submit, verb_job_work, verb_job_list, verb_job_recover, verb_ca, verb_key_rotate,
	verb_index, verb_search, verb_audit, verb_init;

/* Parses argv for a verb; argv[0] is ignored. Errors have STATUS_USAGE. */
must_check int cli_parse(struct call *call, int argc, char **argv, struct err *e);
void cli_print_help(const struct verb *verb);

/* The last value given for a flag, or NULL. */
const char *cli_flag(const struct call *call, const char *name);

/* The KEY=VALUE of every --label, checked, as an array; or NULL. */
json_t *cli_labels(const struct call *call, struct err *e);

/* The configuration first, then the flags. spec_finish is still to be called. Always free spec. */
must_check int cli_build_spec(const struct call *call, const char *name, struct spec *spec,
			      struct err *e);

/* For a verb that would otherwise pass a mistyped --state for a host with nothing to find. */
void cli_warn_of_no_state(const struct call *call);

void cli_print_json(const json_t *value);

/* Prints text that came from a file, escaped, and padded to at least width. */
void cli_print_field(const char *text, int width);

/* One line for each gap of a manifest, on stdout after prefix, or in the log if prefix is NULL. */
void cli_print_gaps(const json_t *manifest, const char *prefix);

/* One line for each, after prefix. */
void cli_print_addenda(const json_t *addenda, const char *prefix);

/* A list of JSON objects that is printed as it grows, so that memory does not. */
struct json_rows {
	const char *name;
	size_t count;
};

void cli_print_row(struct json_rows *rows, const json_t *row);
void cli_end_rows(const struct call *call, const struct json_rows *rows); /* with --json */
