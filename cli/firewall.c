/* firewall render, verify and remove. */
#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "agent/host/address_record.h"
#include "agent/host/rules_record.h"
#include "agent/supervisor/client.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/process/helper_user.h"
#include "core/text.h"
#include "firewall/compile/compile.h"
#include "firewall/kernel/snapshot.h"
#include "gateway/dns/upstream.h"

#define VERIFY_TRIES 3

/* A run asks the kernel instead, which takes root. */
static bool kernel_hooks_by_name(void)
{
	struct utsname host;

	return uname(&host) == 0 && strverscmp(host.release, "6.16") >= 0;
}

static int render(struct call *call, struct err *e)
{
	scoped_spec struct spec spec;
	scoped_policy_source struct policy_source source = { 0 };
	scoped_policy struct policy policy = { 0 };
	scoped_ruleset struct ruleset ruleset = { 0 };
	struct guest guest = { .hooks_by_name = kernel_hooks_by_name() };

	if (cli_build_spec(call, call->name ? call->name : "guest", &spec, e) < 0)
		return -1;
	if (!spec.policy)
		return err_usage(e, "%s has no policy; give --policy FILE, or a guest that has one",
				 spec.name);
	if ((!spec.nic_count && spec_set(&spec, spec_find("interface"), "tap0", NULL, e) < 0) ||
	    spec_finish(&spec, e) < 0 || policy_load_file(&policy, &source, spec.policy, e) < 0)
		return -1;
	if (policy_has_gateway(&policy)) {
		/* Stand-ins for a run's own: a user that no helper gets, and any ports. */
		guest.gateway = (struct gateway_identity){ HELPER_USER_FIRST + HELPER_USERS,
							   policy.gateway };
		for (enum gateway_socket i = 0; i < GATEWAY_SOCKETS; i++)
			guest.gateway.ports[i] =
				gateway_needs_socket(&policy, i) ? (uint16_t)(i + 1) : 0;
	}
	if (policy.mode == MODE_CONTROLLED &&
	    upstream_find(&policy.gateway_settings.upstreams, &guest.gateway, e) < 0)
		return -1;
	/* Not the run's own name, or nft could not check the text while that run is live. */
	TEXT_PUT(guest.table.text, "tapwitness_rendered_%s", spec.name);
	for (; guest.nic_count < spec.nic_count; guest.nic_count++)
		guest.nics[guest.nic_count] =
			(struct guest_nic){ spec.nics[guest.nic_count],
					    (int)if_nametoindex(spec.nics[guest.nic_count].name) };
	if (compile_guest(&ruleset, &policy, &guest, e) < 0)
		return -1;
	scoped_free char *text = ruleset_render(&ruleset);

	printf("%s", text);
	return STATUS_OK;
}

struct closed_links {
	const char *guest; /* NULL for any */
	struct link *items;
	size_t count;
};

static void closed_links_free(struct closed_links *closed)
{
	free(closed->items);
}

static void collect_closed(void *context, const struct link *link, bool removed)
{
	struct closed_links *closed = context;
	struct closed_note note;

	if (removed || !closed_tap_read_note(link, &note) ||
	    (closed->guest && !text_equal(note.guest, closed->guest)))
		return;
	APPEND(closed->items, closed->count, *link);
}

static void add_finding(json_t *findings, const char *name, const char *state,
			const struct names *differences)
{
	json_push(findings,
		  json_build("{so ss sb so}", "name", json_text(name), "state", state, "intact",
			     !differences->count, "differences", json_names(differences)));
}

static int compare_run(const struct call *call, const struct tap_handles *handles, const char *name,
		       struct names *differences, struct err *e)
{
	scoped_json json_t *record = rules_record_read(&call->spool, name);

	names_free(differences);
	if (!record)
		return errno == ENOENT ? 0
				       : err_set(e, errno,
						 "cannot read what the run of %s installed", name);
	if (!rules_record_is_here(record))
		return err_as(e, STATUS_LATER,
			      "the rules of %s are from another boot or network namespace", name);
	scoped_json json_t *found = snapshot_take(handles->nft, json_get_text(record, "table"), e);

	if (!found)
		return -1;
	snapshot_compare(json_object_get(record, "snapshot"), found, differences);
	return 1;
}

/* A live run may be changing its rules, and writes its record just after. */
static int verify_run(const struct call *call, const struct tap_handles *handles, const char *name,
		      json_t *findings, struct err *e)
{
	scoped_names struct names differences = { 0 };
	int result = compare_run(call, handles, name, &differences, e);

	for (int tries = 1; tries < VERIFY_TRIES && result > 0 && differences.count &&
			    client_is_live(&call->spool, name);
	     tries++)
		result = compare_run(call, handles, name, &differences, e);
	if (result > 0)
		add_finding(findings, name, run_lock_is_live(&call->spool, name) ? "live" : "dead",
			    &differences);
	return result;
}

static int gather_findings(const struct call *call, json_t *findings, struct err *e)
{
	const char *name = call->name;
	__attribute__((cleanup(closed_links_free))) struct closed_links closed = { .guest = name };
	scoped_tap_handles struct tap_handles handles = { .nft = -1 };
	scoped_names struct names guests = { 0 };

	if (name)
		names_add(&guests, name);
	if (tap_handles_open(&handles, e) < 0 ||
	    (!name && spool_guests(&call->spool, "run", &guests, e) < 0) ||
	    links_list(&handles.links, collect_closed, &closed, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		if (verify_run(call, &handles, guests.items[i], findings, e) < 0)
			return -1;
	}
	for (size_t i = 0; i < closed.count; i++) {
		scoped_names struct names differences = { 0 };
		struct closed_note note;

		closed_tap_read_note(&closed.items[i], &note);
		if (closed_tap_check(&handles, &closed.items[i], &differences, e) < 0)
			return -1;
		add_finding(findings, note.guest, "closed", &differences);
	}
	return 0;
}

static void print_finding(const json_t *finding)
{
	cli_print_field(json_get_text(finding, "name"), 0);
	printf(" (%s): %s\n", json_get_text(finding, "state"),
	       json_get_flag(finding, "intact") ? "the kernel's rules are as installed"
						: "NOT as installed");
	json_each_item(json_object_get(finding, "differences"), i, difference) {
		printf("  ");
		cli_print_field(json_string_value(difference), 0);
		putchar('\n');
	}
}

static int verify(struct call *call, struct err *e)
{
	const char *name = call->name;
	scoped_json json_t *findings = json_build("[]");
	scoped_json json_t *all = json_build("{sO}", "guests", findings);
	enum status status = STATUS_OK;

	if (name && name_check(name, "guest name", e) < 0)
		return -1;
	if (gather_findings(call, findings, e) < 0) {
		e->status = STATUS_LATER;
		return -1;
	}
	if (name && !json_array_size(findings))
		json_push(findings,
			  json_build("{ss ss sb s[s]}", "name", name, "state", "none", "intact",
				     false, "differences", "no run has rules for it"));
	json_each_item(findings, i, finding) {
		if (!json_get_flag(finding, "intact"))
			status = STATUS_FINDING;
		if (!cli_flag(call, "json"))
			print_finding(finding);
	}
	if (cli_flag(call, "json"))
		cli_print_json(all);
	else if (!json_array_size(findings))
		printf("no guest has rules\n");
	return (int)status;
}

static int remove_locked(const struct call *call, const char *name, bool dry_run, struct err *e)
{
	const struct table_name table = closed_tap_table_name(&call->spool, name);
	__attribute__((cleanup(closed_links_free))) struct closed_links closed = { .guest = name };
	scoped_tap_handles struct tap_handles handles = { .nft = -1 };

	if (tap_handles_open(&handles, e) < 0 ||
	    links_list(&handles.links, collect_closed, &closed, e) < 0)
		return -1;
	if (!dry_run && rules_record_clear_programs(&call->spool, name, &handles.links, e) < 0)
		return -1;
	scoped_json json_t *parts = snapshot_take(handles.nft, table.text, e);

	if (!parts || (!dry_run && closed_tap_remove_tables(&handles, table.text, e) < 0))
		return -1;
	if (json_object_size(parts))
		printf("%s %s\n", dry_run ? "would remove" : "removed", table.text);
	for (size_t i = 0; i < closed.count; i++) {
		if (!dry_run && closed_tap_lift(&handles, &closed.items[i], e) < 0)
			return -1;
		printf("%s %s, which is then not contained\n", dry_run ? "would open" : "opened",
		       closed.items[i].name);
	}
	if (!json_object_size(parts) && !closed.count)
		printf("%s has no rules\n", name);
	return closed_tap_sweep(&handles, dry_run, NULL, e);
}

static int remove_rules(struct call *call, struct err *e)
{
	const char *name = call->name;
	const bool dry_run = cli_flag(call, "dry-run");
	scoped_run_lock struct run_lock lock = { 0 };

	if (name_check(name, "guest name", e) < 0 ||
	    (!dry_run && spool_prepare(&call->spool, e) < 0))
		return -1;
	const bool live = client_is_live(&call->spool, name);
	const int taken =
		live || dry_run ? !live : run_lock_take(&lock, &call->spool, name, false, e);

	if (taken == 0)
		return err_set(e, 0, "%s has a live run; end it first with 'tapwitness stop %s'",
			       name, name);
	if (taken < 0 || remove_locked(call, name, dry_run, e) < 0)
		return -1;
	if (dry_run)
		return STATUS_OK;
	rules_record_forget(&lock);
	/* With its tap open, the guest can be given another address unseen. */
	address_record_forget(&lock);
	return STATUS_OK;
}

const struct verb verb_firewall_render = {
	.name = "firewall render",
	.operands = "[NAME]",
	.operand_help =
		OPERANDS({ "NAME", "the guest whose section of the configuration applies" }),
	.summary = "Print the rules that a run would install, as nft text",
	.details = "Takes the flags of record, and needs neither root nor the tap. With no "
		   "--interface it assumes tap0. A run also gives the table an owner, where the "
		   "kernel can.",
	.guest_name = GUEST_NAME_OPTIONAL,
	.takes_settings = true,
	.run = render,
};

const struct verb verb_firewall_verify = {
	.name = "firewall verify",
	.operands = "[NAME]",
	.operand_help = OPERANDS({ "NAME", "only this guest" }),
	.summary = "Compare the kernel's rules with what was installed",
	.details = "Covers live runs, dead ones, and taps that were closed when their run ended. "
		   "Exits 3 if rules are missing or differ, or NAME has none, and 4 if it could "
		   "not check.",
	.flags = FLAGS({ FLAG_JSON }),
	.guest_name = GUEST_NAME_OPTIONAL,
	.lenient = true,
	.run = verify,
};

const struct verb verb_firewall_remove = {
	.name = "firewall remove",
	.operands = "NAME",
	.operand_help = OPERANDS({ OPERAND_NAME }),
	.summary = "Take a guest's rules away, and open its taps",
	.details = "For a guest whose run has ended or died. Its taps are put back as they were, "
		   "so a guest that still runs is no longer contained.",
	.flags = FLAGS({ FLAG_DRY_RUN }),
	.guest_name = GUEST_NAME_REQUIRED,
	.lenient = true,
	.run = remove_rules,
};
