#include "agent/supervisor/containment.h"

#include <errno.h>

#include "agent/host/guest_liveness.h"
#include "agent/supervisor/policy_record.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "firewall/host_prefixes.h"
#include "firewall/kernel/flows.h"
#include "firewall/kernel/snapshot.h"
#include "firewall/kernel/tc_xdp_check.h"

#define RETRY_INTERVAL (250 * MILLISECOND)
#define REINSTALL_TRIES 5
/* Where a flush can take the counters, they are read often, unless there are very many. */
#define READING_INTERVAL SECOND
#define READING_RULES_MAX 1000

static void unload(struct loaded_policy *loaded)
{
	policy_free(&loaded->policy);
	prefixes_free(&loaded->host);
	policy_source_free(&loaded->source);
}

static int read_host(const struct containment *c, struct prefixes *host, struct err *e)
{
	for (size_t i = 0; i < c->outside.count; i++)
		prefixes_add(host, c->outside.items[i]);
	return host_prefixes(host, e);
}

static int load(const struct containment *c, struct loaded_policy *loaded, struct err *e)
{
	return read_host(c, &loaded->host, e) < 0
		       ? -1
		       : policy_load(&loaded->policy, &loaded->source, &loaded->host, e);
}

int containment_load(struct containment *c, const struct spec *spec, struct err *e)
{
	if (!spec->policy)
		return 0;
	*c = (struct containment){ .spec = spec,
				   .history = json_build("[]"),
				   .rule_events = -1,
				   .host_events = -1,
				   .enforcer.nft = -1 };
	if (policy_source_read(&c->current.source, spec->policy, e) < 0 ||
	    (spec->netns && host_prefixes(&c->outside, e) < 0))
		return -1;
	return load(c, &c->current, e);
}

static struct tap_handles handles_of(const struct containment *c)
{
	return (struct tap_handles){ c->enforcer.nft, c->inputs->links };
}

static void list_taps(const struct containment *c, struct names *taps)
{
	for (uint32_t i = 0; i < c->inputs->nic_count; i++)
		names_add(taps, c->inputs->nics[i].spec.name);
}

static int write_record(const struct containment *c, struct err *e)
{
	scoped_names struct names taps = { 0 };

	list_taps(c, &taps);
	return rules_record_write(c->lock, c->enforcer.guest.table.text, &taps, &c->spec->guest,
				  c->enforcer.snapshot, e);
}

static int record_snapshot(struct containment *c, struct err *e)
{
	return enforcer_take_snapshot(&c->enforcer, e) < 0 ? -1 : write_record(c, e);
}

/* Returns whether the rules must change for it. A link that cannot be recorded is closed too. */
static bool follow_links(struct containment *c)
{
	struct guest *guest = &c->enforcer.guest;
	bool changed = guest->nic_count != c->inputs->nic_count;

	guest->nic_count = c->inputs->nic_count;
	for (size_t i = 0; i < guest->nic_count; i++) {
		const struct nic *nic = &c->inputs->nics[i];
		const int index = nic->link.index ? nic->link.index : nic->refused_index;

		changed |= !guest->hooks_by_name && index != guest->nics[i].index;
		guest->nics[i] = (struct guest_nic){ nic->spec, index };
	}
	return changed;
}

static void find_switch(void *found, const struct link *link, bool removed)
{
	*(bool *)found |= !removed && text_equal(link->kind, "openvswitch");
}

/* The tables that hold an absent tap closed on an older kernel see no Open vSwitch port. */
static int check_absent_taps(const struct guest *guest, void *context, struct err *e)
{
	const struct containment *c = context;
	bool has_switch = false;

	if (links_list(&c->inputs->links, find_switch, &has_switch, e) < 0)
		return -1;
	for (size_t i = 0; i < guest->nic_count && has_switch; i++) {
		const struct nic_spec *spec = &guest->nics[i].spec;
		struct link bridge;

		if (guest->nics[i].index || text_equal(spec->bridge, "none") ||
		    (spec->bridge[0] &&
		     links_query(&c->inputs->links, 0, spec->bridge, &bridge, e) > 0 &&
		     text_equal(bridge.kind, "bridge")))
			continue;
		return err_set(e, 0,
			       "%s does not exist yet, and this kernel cannot hold a future Open "
			       "vSwitch port closed; create it first, or if it is none, add "
			       "bridge=LINUX-BRIDGE or bridge=none to it",
			       spec->name);
	}
	return 0;
}

static void on_host_event(void *context)
{
	struct containment *c = context;

	c->host_changed |= host_watch_read(c->host_events);
}

static bool differs_from_snapshot(const struct containment *c)
{
	struct err e;
	scoped_json json_t *now = snapshot_take(c->enforcer.nft, c->enforcer.guest.table.text, &e);

	return !json_equal(now, c->enforcer.snapshot);
}

static void on_rule_event(void *context)
{
	struct containment *c = context;
	const enum rule_change change = enforcer_read_watch(&c->enforcer, c->rule_events);

	/* Events were lost; but a link that has just gone also takes its chains along. */
	if (change == MAYBE_DISTURBED)
		inputs_read_links(c->inputs);
	c->removed |=
		change == DISTURBED || (change == MAYBE_DISTURBED && differs_from_snapshot(c));
}

static int follow_host(struct containment *c, struct err *e)
{
	scoped_prefixes struct prefixes host = { 0 };
	scoped_policy struct policy policy = { 0 };

	if (read_host(c, &host, e) < 0)
		return -1;
	if (!prefixes_equal(&host, &c->current.host)) {
		if (policy_load(&policy, &c->current.source, &host, e) < 0)
			return -1;
		const struct loaded_policy old = c->current;

		c->current.host = host;
		c->current.policy = policy;
		host = old.host;
		policy = old.policy;
		c->outdated = true;
		gateway_process_configure(&c->gateway, &c->current);
		bundle_event(
			c->inputs->bundle, "host_prefixes_changed",
			json_build("{so}", "host_prefixes", prefixes_to_json(&c->current.host)));
	}
	c->host_changed = false;
	return 0;
}

static int install(struct containment *c, const struct spool *spool, struct err *e)
{
	const struct loop *loop = c->inputs->loop;

	if (c->gateway.state != GATEWAY_NONE && c->gateway.state != GATEWAY_SERVING)
		return err_set(e, 0, "the gateway did not start: %s", c->gateway.process.end.text);
	memcpy(c->enforcer.guest.gateway_ports, c->gateway.ports, sizeof(c->gateway.ports));
	c->outdated = false;
	c->enforcer.guest.table = closed_tap_table_name(spool, c->spec->name);
	for (size_t i = 0; i < c->spec->guest.link_prefixes.count; i++)
		guest_reserve(&c->enforcer.guest, c->spec->guest.link_prefixes.items[i]);
	follow_links(c);
	if (write_record(c, e) < 0)
		return -1;
	if (enforcer_install(&c->enforcer, &c->current.policy, check_absent_taps, c, e) < 0)
		return err_wrap(e, "cannot install the rules, so the run does not start");
	c->host_watch = (struct watch){ on_host_event, c };
	c->rules_watch = (struct watch){ on_rule_event, c };
	if (!c->enforcer.owned && ((c->rule_events = enforcer_watch(e)) < 0 ||
				   loop_add(loop, c->rule_events, &c->rules_watch, e) < 0))
		return -1;
	if (loop_add(loop, c->host_events, &c->host_watch, e) < 0)
		return -1;
	return policy_record_add(c, &c->current, e);
}

static int inspect_links(struct containment *c, struct err *e)
{
	c->inspected_at = clock_steady();
	for (uint32_t i = 0; i < c->inputs->nic_count; i++) {
		const struct link *link = &c->inputs->nics[i].link;

		if (link->index && tc_xdp_check(link->index, link->name, e) < 0)
			return -1;
	}
	return 0;
}

static int check_taps(struct containment *c, const struct spool *spool, struct err *e)
{
	scoped_names struct names taps = { 0 };

	list_taps(c, &taps);
	return rules_record_check_free(spool, c->spec->name, &taps, e) < 0 ? -1
									   : inspect_links(c, e);
}

static int refuse_closed_taps(const struct inputs *inputs, struct err *e)
{
	struct closed_note note;

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (closed_tap_read_note(&inputs->nics[i].link, &note))
			return err_set(e, 0,
				       "%s was closed when the run of %s ended; give a --policy, "
				       "or open it with 'tapwitness firewall remove %s'",
				       inputs->nics[i].spec.name, note.guest, note.guest);
	}
	return 0;
}

int containment_prepare(struct containment *c, const struct spool *spool,
			const struct run_lock *lock, struct inputs *inputs, struct err *e)
{
	if (!c->spec)
		return refuse_closed_taps(inputs, e);
	c->lock = lock;
	c->inputs = inputs;
	/* Listen first and look second, so that no address can slip between the two. */
	if (check_taps(c, spool, e) < 0 || enforcer_open(&c->enforcer, e) < 0 ||
	    (c->host_events = host_watch_open(e)) < 0 || follow_host(c, e) < 0)
		return -1;
	return c->current.policy.mode == MODE_CONTROLLED
		       ? gateway_process_start(&c->gateway, &c->current, inputs, lock, e)
		       : 0;
}

int containment_install(struct containment *c, const struct spool *spool, struct err *e)
{
	if (!c->spec)
		return 0;
	const struct run_lock *lock = c->lock;
	struct inputs *inputs = c->inputs;
	scoped_json json_t *inherited = rules_record_read(spool, c->spec->name);

	if (install(c, spool, e) < 0) {
		if (!c->enforcer.installed && !inherited)
			rules_record_forget(lock);
		return -1;
	}
	const struct tap_handles handles = handles_of(c);

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (closed_tap_lift(&handles, &inputs->nics[i].link, e) < 0)
			return -1;
	}
	inputs_read_links(inputs);
	return 0;
}

void containment_settle(struct containment *c)
{
	struct err e;

	if (!c->spec)
		return;
	const struct tap_handles handles = handles_of(c);

	if (record_snapshot(c, &e) < 0 || closed_tap_sweep(&handles, false, NULL, &e) < 0)
		log_error(&e);
}

/* Between the steps of a long change. A failure shows again on the next turn of the loop. */
static void keep_lease_meanwhile(struct containment *c)
{
	struct err e;

	if (c->lease.count && lease_keep(&c->lease, &c->enforcer, c->inputs, NULL, &e) < 0)
		log_error(&e);
}

/* The swap is done; what fails here leaves it in force, and is only worth a line. */
static void after_swap(struct containment *c)
{
	struct err e;

	keep_lease_meanwhile(c);
	if (flows_revoke(c->enforcer.nft, c->enforcer.guest.table.text, &c->current.policy, &e) <
		    0 ||
	    record_snapshot(c, &e) < 0)
		log_error(&e);
}

static int reinstall(struct containment *c, struct err *e)
{
	struct bundle *bundle = c->inputs->bundle;
	const int64_t last_seen = c->lease.renewed ? c->lease.renewed : bundle->started;

	if (enforcer_install(&c->enforcer, &c->current.policy, check_absent_taps, c, e) < 0)
		return -1;
	c->removed = c->outdated = false;
	c->lease.count = 0;
	log_line("the rules were changed or flushed by someone else, and are installed again");
	bundle_event(bundle, "rules_reinstalled", NULL);
	bundle_gap(bundle, &(struct gap){ GAP_RULES_REMOVED, "firewall", last_seen, clock_wall(), 0,
					  UNIT_FRAMES, true });
	after_swap(c);
	return 0;
}

static int restore_rules(struct containment *c, struct err *e)
{
	for (int tries = 1; reinstall(c, e) < 0; tries++) {
		if (tries == REINSTALL_TRIES)
			return err_wrap(e, "the rules are gone and cannot be installed again");
		/* The likely cause is a link that has gone meanwhile. */
		inputs_read_links(c->inputs);
		follow_links(c);
	}
	return 0;
}

static void update_rules(struct containment *c)
{
	struct err e;

	c->retry_at = clock_steady() + RETRY_INTERVAL;
	if ((c->host_changed && follow_host(c, &e) < 0) ||
	    (c->outdated && enforcer_swap(&c->enforcer, &c->current.policy, &e) < 0)) {
		if (c->failures++ == 1)
			log_line("the guest is cut off until its rules can be updated: %s", e.text);
		return;
	}
	if (c->outdated)
		after_swap(c);
	c->outdated = false;
	c->failures = 0;
}

/* A chain that goes by name stops applying to a link that is renamed. */
static void stop_renamed_links(struct containment *c)
{
	for (uint32_t i = 0; i < c->inputs->nic_count; i++) {
		const struct tap_handles handles = handles_of(c);
		struct nic *nic = &c->inputs->nics[i];
		const struct names renamed = { (char *[]){ nic->renamed.name }, 1 };
		struct err e;

		if (nic->renamed.index &&
		    closed_tap_close_all(&handles, c->spec->name, &renamed, NULL, &e) < 0)
			log_error(&e);
		nic->renamed.index = 0;
	}
}

int containment_advance(struct containment *c, bool ending, struct err *e)
{
	if (!c->spec || !c->enforcer.installed)
		return 0;
	const bool links_changed = follow_links(c);
	const char *veto = ending ? LEASE_VETO_ENDING : NULL;

	stop_renamed_links(c);
	gateway_process_advance(&c->gateway);
	c->outdated |= links_changed;
	if ((c->removed && restore_rules(c, e) < 0) ||
	    (clock_steady() - c->inspected_at >= SECOND && inspect_links(c, e) < 0))
		return -1;
	if (links_changed || ((c->outdated || c->host_changed) && clock_steady() >= c->retry_at))
		update_rules(c);
	if (!c->enforcer.owned && c->current.policy.egress.count < READING_RULES_MAX &&
	    clock_steady() - c->read_at >= READING_INTERVAL)
		policy_record_read_counters(c);
	if (lease_keep(&c->lease, &c->enforcer, c->inputs,
		       c->failures && !veto ? "rules_outdated" : veto, e) == 0)
		return 0;
	if (e->code != ENOENT || restore_rules(c, e) < 0)
		return err_wrap(e, "cannot keep the lease");
	return lease_keep(&c->lease, &c->enforcer, c->inputs, veto, e);
}

int containment_reload(struct containment *c, struct policy_source *source, struct err *e)
{
	__attribute__((cleanup(unload))) struct loaded_policy next = { .source = *source };

	*source = (struct policy_source){ 0 };
	if (!c->spec)
		return err_as(e, STATUS_USAGE, "this run only observes; start it with --policy");
	/* On record first: a policy that the bundle cannot show must not come into force. */
	if (load(c, &next, e) < 0 ||
	    gateway_process_check_reload(&c->gateway, &c->current.policy, &next.policy, e) < 0 ||
	    policy_record_add(c, &next, e) < 0)
		return -1;
	keep_lease_meanwhile(c);
	if (enforcer_swap(&c->enforcer, &next.policy, e) < 0) {
		policy_record_withdraw(c, e);
		return err_wrap(e, "the old policy stays in force");
	}
	policy_record_stamp(c);
	const struct loaded_policy old = c->current;

	c->current = next;
	next = old;
	gateway_process_configure(&c->gateway, &c->current);
	after_swap(c);
	return 0;
}

void containment_end(struct containment *c, bool guest_gone)
{
	scoped_names struct names taps = { 0 };
	scoped_names struct names closed = { 0 };
	struct err e;

	if (!c->spec || !c->enforcer.installed)
		return;
	const struct tap_handles handles = handles_of(c);

	list_taps(c, &taps);
	if (lease_keep(&c->lease, &c->enforcer, c->inputs, LEASE_VETO_ENDING, &e) < 0)
		log_error(&e);
	gateway_process_stop(&c->gateway);
	policy_record_read_counters(c);
	c->enforcer.installed = false;
	/* A guest that may still be running could get another NIC, which the tables keep closed. */
	const bool stay = guest_is_guarded(&c->spec->guest) && !guest_gone &&
			  !guest_is_surely_stopped(&c->spec->guest, inputs_arrived(c->inputs));

	/* If this fails the tables stay too, with no lease, and the record stays for cleanup. */
	if (closed_tap_close_all(&handles, c->spec->name, &taps, &closed, &e) < 0 ||
	    (!stay && closed_tap_remove_tables(&handles, c->enforcer.guest.table.text, &e) < 0)) {
		log_error(&e);
		return;
	}
	if (!stay)
		rules_record_forget(c->lock);
	bundle_event(c->inputs->bundle, "rules_retired",
		     json_build("{so}", "closed", json_names(&closed)));
	if (closed_tap_sweep(&handles, false, NULL, &e) < 0)
		log_error(&e);
}

void containment_close(struct containment *c)
{
	if (!c->spec)
		return;
	gateway_process_close(&c->gateway);
	enforcer_close(&c->enforcer);
	unload(&c->current);
	prefixes_free(&c->outside);
	json_decref(c->history);
	io_close(&c->host_events);
	io_close(&c->rule_events);
	c->spec = NULL;
}
