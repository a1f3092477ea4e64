#include "audit/audit.h"

#include <inttypes.h>
#include <stdio.h>

#include "agent/host/run_lock.h"
#include "audit/kept_heads.h"
#include "cli/trust.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/ledger.h"
#include "upload/state_access.h"

static const struct {
	const char *key;
	const char *phrase;
} counts[AUDIT_COUNTS] = {
	[COUNT_PRESENT] = { "present", "as sealed" },
	[COUNT_EXPIRED] = { "expired", "gone by retention" },
	[COUNT_OPEN] = { "open", "not sealed yet" },
	[COUNT_BEFORE_LEDGER] = { "before_ledger", "from before the ledger" },
	[COUNT_FOREIGN] = { "other_hosts", "from other hosts" },
};

static void print_lines(const char *label, const json_t *rows)
{
	json_each_item(rows, i, row) {
		const char *ledger = *json_get_text(row, "run") ? "" : json_get_text(row, "ledger");

		printf("  %-11s%s%s", label, ledger, *ledger ? ": " : "");
		cli_print_field(json_get_text(row, "text"), 0);
		putchar('\n');
	}
}

static void print_place(const char *title, const struct audit_result *result, size_t accepted)
{
	size_t shown = 0;

	printf("%s\n", title);
	json_each_item(result->ledgers, i, ledger) {
		printf("  ledger     %s of ", json_get_text(ledger, "ledger"));
		cli_print_field(json_get_text(ledger, "host"), 0);
		printf(", up to line %" PRIu64 " of %.19sZ", json_get_count(ledger, "lines"),
		       json_get_text(ledger, "time"));
		if (*json_get_text(ledger, "stamped"))
			printf("; last stamped %.19sZ", json_get_text(ledger, "stamped"));
		putchar('\n');
	}
	if (!json_array_size(result->ledgers))
		printf("  ledger     none\n");
	printf("  runs       ");
	for (size_t i = 0; i < AUDIT_COUNTS; i++) {
		if (result->counts[i] || i == COUNT_PRESENT)
			printf("%s%" PRIu64 " %s", shown++ ? ", " : "", result->counts[i],
			       counts[i].phrase);
	}
	putchar('\n');
	print_lines("PROBLEM", result->problems);
	print_lines("unchecked", result->unchecked);
	if (accepted)
		printf("  accepted   %zu problem%s\n", accepted, text_plural(accepted));
}

static char *key_of(const json_t *problem)
{
	return text_format("%s %s %s", json_get_text(problem, "place"),
			   json_get_text(problem, "ledger"), json_get_text(problem, "text"));
}

/* Adds what an earlier `audit --json` found, or had accepted. */
static int read_known(const char *path, struct map *known, struct err *e)
{
	static const char *const lists[] = { "problems", "accepted" };
	json_error_t why;
	scoped_json json_t *earlier = json_load_file(path, 0, &why);

	if (!json_is_array(json_object_get(earlier, "problems")))
		return err_usage(e, "--accept takes what 'audit --json' printed; %s",
				 earlier ? "this has no problems[]" : why.text);
	for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
		json_each_item(json_object_get(earlier, lists[i]), k, problem) {
			scoped_free char *key = key_of(problem);

			map_add_text(known, key, NULL);
		}
	}
	return 0;
}

/* Gives each row its place, and moves the known problems to accepted. Returns how many those are.
 */
static size_t sort_out(struct audit_result *result, const char *place, const struct map *known,
		       json_t *accepted)
{
	scoped_json json_t *all = result->problems;

	result->problems = json_build("[]");
	json_each_item(result->unchecked, i, row)
		json_put(row, "place", json_text(place));
	json_each_item(all, i, row) {
		json_put(row, "place", json_text(place));
		scoped_free char *key = key_of(row);

		json_push(map_find_text(known, key) ? accepted : result->problems,
			  json_incref(row));
	}
	return json_array_size(all) - json_array_size(result->problems);
}

/* The lists of both places become one each, so that no reader can miss half. */
static json_t *describe_place(const struct audit_result *result, json_t *out)
{
	json_t *runs = json_build("{}");

	for (size_t i = 0; i < AUDIT_COUNTS; i++)
		json_put(runs, counts[i].key, json_count(result->counts[i]));
	json_array_extend(json_object_get(out, "problems"), result->problems);
	json_array_extend(json_object_get(out, "unchecked"), result->unchecked);
	return json_build("{sO so}", "ledgers", result->ledgers, "runs", runs);
}

static enum status status_of(const struct audit_result *result)
{
	if (json_array_size(result->problems))
		return STATUS_FINDING;
	return json_array_size(result->unchecked) ? STATUS_LATER : STATUS_OK;
}

static enum status print_audit(const struct call *call, const struct map *known,
			       struct audit_result *here, size_t pending,
			       struct audit_result *stored)
{
	json_t *accepted = json_build("[]");
	const size_t accepted_here = sort_out(here, "local", known, accepted);
	const size_t accepted_stored = sort_out(stored, "store", known, accepted);
	const enum status status = status_worse(status_of(here), status_of(stored));
	const bool is_remote = cli_flag(call, "remote");
	scoped_json json_t *out = json_build("{sb s[] s[] so}", "ok", status == STATUS_OK,
					     "problems", "unchecked", "accepted", accepted);

	if (cli_flag(call, "json")) {
		json_put(out, "local", describe_place(here, out));
		json_put(json_object_get(out, "local"), "pending", json_count(pending));
		json_put(out, "store", is_remote ? describe_place(stored, out) : json_null());
		cli_print_json(out);
		return status;
	}
	print_place("On this host", here, accepted_here);
	if (pending)
		printf("  pending    %zu line%s that 'tapwitness index' has yet to sign\n", pending,
		       text_plural(pending));
	if (is_remote)
		print_place("In the store", stored, accepted_stored);
	return status;
}

static int check_store(const struct call *call, struct local_audit *local,
		       struct audit_result *result, struct err *e)
{
	scoped_store struct store store = { 0 };
	scoped_file_access struct file_access access = { 0 };

	if (store_load(&store, &call->config.store, e) < 0)
		return -1;
	scoped_fd int kept_heads = kept_heads_open(&call->spool);

	state_access_for_audit(&access, &call->spool);
	names_format(&access.read, "%s/" KEPT_HEADS_AUDITED, call->spool.path);
	return store_connect(&store, &access, e) < 0
		       ? -1
		       : audit_remote(local, &store, kept_heads, result, e);
}

/* Before its first run a host has no key, and nothing that needs one. */
static bool needs_keys(const struct call *call)
{
	scoped_fd int lines = ledger_open(&call->spool);

	return cli_flag(call, "remote") || cli_flag(call, "key") || lines >= 0;
}

static int run_audit(const struct call *call, const struct audit *audit, const struct map *known,
		     struct err *e)
{
	scoped_audit_result struct audit_result here;
	scoped_audit_result struct audit_result stored;
	struct local_audit local;

	audit_result_init(&here);
	audit_result_init(&stored);
	audit_local_init(&local, audit);
	const bool failed =
		(cli_flag(call, "remote") && check_store(call, &local, &stored, e) < 0) ||
		audit_local_finish(&local, &here, e) < 0;

	chain_free(&local.chain);
	if (!failed)
		return (int)print_audit(call, known, &here, local.pending, &stored);
	if (e->status != STATUS_USAGE)
		e->status = STATUS_LATER;
	return err_wrap(e, "could not audit");
}

static int audit(struct call *call, struct err *e)
{
	const char *ca_file = call->config.timestamp.ca_file;
	scoped_stamp_trust X509_STORE *trust = ca_file ? stamp_trust_load(ca_file, e) : NULL;
	scoped_keyring struct keyring ring = { 0 };
	scoped_keyring struct keyring own = { 0 };

	keyring_add_own(&own, &call->spool);
	if ((ca_file && !trust) || (needs_keys(call) && cli_load_keyring(call, NULL, &ring, e) < 0))
		return -1;
	if (!cli_flag(call, "remote"))
		cli_warn_of_no_state(call);
	const struct audit asked = { &call->spool,    &ring, &own, trust, &call->config.retention,
				     run_lock_is_live };
	const char *accept = cli_flag(call, "accept");
	struct map known = { 0 };
	const int status = accept && read_known(accept, &known, e) < 0
				   ? -1
				   : run_audit(call, &asked, &known, e);

	map_free(&known);
	return status;
}

const struct verb verb_audit = {
	.name = "audit",
	.summary = "Check against the ledger that no run is missing",
	.details = "Exits 3 and names the run if one was removed outside retention, replaced, or "
		   "armed and never sealed, or if the ledger was cut or forked; and 4 if it could "
		   "not check everything. Only verify and fetch read all of a bundle's files.",
	.flags =
		FLAGS({ "remote", NULL, "also check every host's ledger and runs in the store" },
		      { "accept", "FILE", "pass over the problems in this output of audit --json" },
		      { FLAG_KEY }, { FLAG_JSON }),
	.run = audit,
};
