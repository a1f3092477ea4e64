#include "agent/supervisor/containment.h"

#include <errno.h>
#include <string.h>

#include "agent/host/address_record.h"
#include "agent/host/guest_liveness.h"
#include "agent/supervisor/gateway_check.h"
#include "agent/supervisor/priority.h"
#include "agent/supervisor/taps.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "firewall/host_prefixes.h"
#include "firewall/kernel/flows.h"
#include "firewall/kernel/snapshot.h"
#include "firewall/policy/builtin.h"
#include "firewall/policy/named_rules.h"

#define UPDATE_INTERVAL (250 * MILLISECOND)
#define INSPECTION_INTERVAL SECOND
#define REINSTALL_TRIES 5
/* Where a flush can take the counters, they are read often, unless there are very many. */
#define READING_INTERVAL SECOND
#define READING_RULES_MAX 1000

static void worsen(struct containment *c, enum containment_state state)
{
	if (c->state >= CONTAINMENT_CURRENT && c->state < state)
		c->state = state;
}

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
	if (read_host(c, &loaded->host, e) < 0)
		return -1;
	return policy_load(&loaded->policy, &loaded->source, &loaded->host, e);
}

int containment_load(struct containment *c, const struct spec *spec, struct err *e)
{
	if (!spec->policy)
		return 0;
	*c = (struct containment){ CONTAINMENT_LOADED, .rule_events = -1, .host_events = -1,
				   .enforcer.nft = -1, .deadline = NEVER };
	if (policy_source_read(&c->current.source, spec->policy, e) < 0 ||
	    (spec->netns && host_prefixes(&c->outside, e) < 0))
		return -1;
	if (load(c, &c->current, e) < 0)
		return -1;
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (compile_check_nic(&c->current.policy, &spec->nics[i], e) < 0)
			return -1;
	}
	return 0;
}

static const char *table_of(const struct containment *c)
{
	return c->enforcer.guest.table.text;
}

static int write_record(const struct containment *c, struct err *e)
{
	scoped_names struct names taps = { 0 };

	taps_list(c->inputs, &taps);
	return rules_record_write(c->lock, table_of(c), &taps, &c->inputs->spec->guest,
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
		changed |= nic->released != guest->nics[i].released;
		guest->nics[i] = (struct guest_nic){ nic->spec, index, nic->released };
	}
	return changed;
}

/* Brings the policy, but not the rules, up to the host's addresses. Returns 1 if they changed. */
static int follow_host(struct containment *c, struct err *e)
{
	scoped_prefixes struct prefixes host = { 0 };

	if (read_host(c, &host, e) < 0)
		return -1;
	if (prefixes_equal(&host, &c->current.host))
		return 0;
	WITH_PRIORITY(PRIORITY_ORDINARY);
	const struct prefixes old = c->current.host;

	c->current.host = host;
	host = old;
	builtin_follow_host(&c->current.policy, &c->current.host);
	gateway_process_follow_host(&c->gateway);
	return 1;
}

static void note_host_change(const struct containment *c, int64_t at)
{
	bundle_event(c->inputs->bundle, "host_prefixes_changed",
		     json_build("{so so}", "host_prefixes", prefixes_to_json(&c->current.host),
				"at", json_time(at)));
}

static void on_host_event(void *context)
{
	struct containment *c = context;

	if (host_watch_read(c->host_events))
		worsen(c, CONTAINMENT_HOST_CHANGED);
}

/* A link that has just gone also takes its chains along, so the links are read first. */
static bool differs_from_snapshot(const struct containment *c)
{
	inputs_read_links(c->inputs);
	WITH_PRIORITY(PRIORITY_ORDINARY);
	scoped_json json_t *now = snapshot_take(c->enforcer.reader, table_of(c), ERR_IGNORED);

	return !json_equal(now, c->enforcer.snapshot);
}

static void on_rule_event(void *context)
{
	struct containment *c = context;
	const enum rule_change change = enforcer_read_watch(&c->enforcer, c->rule_events);

	if (change == RULES_CHANGED || (change == RULES_UNKNOWN && differs_from_snapshot(c)))
		worsen(c, CONTAINMENT_REMOVED);
}

int containment_prepare(struct containment *c, const struct spool *spool,
			const struct run_lock *lock, struct inputs *inputs,
			const struct child *recorder, struct err *e)
{
	scoped_names struct names taps = { 0 };

	if (c->state == CONTAINMENT_NONE)
		return taps_refuse_closed(inputs, e);
	c->lock = lock;
	c->inputs = inputs;
	c->recorder = recorder;
	c->record = (struct policy_record){ inputs, &c->enforcer, json_build("[]") };
	c->addresses = (struct learned_addresses){ inputs, &c->enforcer, &c->gateway, lock };
	c->inspected_at = clock_steady();
	taps_list(inputs, &taps);
	/* Again, since another run may have taken a tap while the rings were made. */
	if (rules_record_check_free(spool, inputs->spec->name, &taps, e) < 0 ||
	    taps_check_programs(inputs, e) < 0 || enforcer_open(&c->enforcer, e) < 0)
		return -1;
	c->handles = (struct tap_handles){ c->enforcer.reader, inputs->links };
	/* Listen first and look second, so that no address can slip between the two. */
	c->host_events = host_watch_open(e);
	const int host_changed = c->host_events < 0 ? -1 : follow_host(c, e);

	if (host_changed < 0)
		return -1;
	if (host_changed)
		note_host_change(c, clock_wall());
	if (!policy_has_gateway(&c->current.policy))
		return 0;
	return gateway_process_start(&c->gateway, &c->current, inputs, lock, e);
}

static int install_first(struct containment *c, const struct spool *spool, struct err *e)
{
	const struct spec *spec = c->inputs->spec;
	struct guest *guest = &c->enforcer.guest;
	scoped_json json_t *inherited = rules_record_read(spool, spec->name);

	guest->table = closed_tap_table_name(spool, spec->name);
	guest->gateway = c->gateway.identity;
	guest->egress_link = c->inputs->in_line.egress.index;
	for (size_t i = 0; i < spec->guest.link_prefixes.count; i++)
		guest_reserve(guest, spec->guest.link_prefixes.items[i]);
	follow_links(c);
	if (write_record(c, e) < 0)
		return -1;
	if (enforcer_install(&c->enforcer, &c->current.policy, taps_check_absent, c->inputs, e) ==
	    0)
		return 0;
	/* The tables that a dead run left are still there, and must stay on record. */
	if (!inherited)
		rules_record_forget(c->lock);
	return err_wrap(e, "cannot install the rules, so the run does not start");
}

static int watch_for_changes(struct containment *c, struct err *e)
{
	c->host_watch = (struct watch){ on_host_event, c };
	c->rules_watch = (struct watch){ on_rule_event, c };
	if (!c->enforcer.owned &&
	    ((c->rule_events = enforcer_watch(e)) < 0 ||
	     loop_add(c->inputs->loop, c->rule_events, &c->rules_watch, e) < 0))
		return -1;
	return loop_add(c->inputs->loop, c->host_events, &c->host_watch, e);
}

int containment_install(struct containment *c, const struct spool *spool, struct err *e)
{
	if (c->state == CONTAINMENT_NONE)
		return 0;
	if (c->gateway.state != GATEWAY_NONE && c->gateway.state != GATEWAY_SERVING)
		return err_set(e, 0, "the gateway did not start: %s", c->gateway.process.end.text);
	if (install_first(c, spool, e) < 0)
		return -1;
	c->state = CONTAINMENT_CURRENT;
	limiter_drops_start(&c->limiter_drops, c->inputs);
	if (watch_for_changes(c, e) < 0 || policy_record_add(&c->record, &c->current, e) < 0 ||
	    learned_addresses_inherit(&c->addresses, e) < 0)
		return -1;
	for (uint32_t i = 0; i < c->inputs->nic_count; i++) {
		if (closed_tap_lift(&c->handles, &c->inputs->nics[i].link, e) < 0)
			return -1;
	}
	inputs_read_links(c->inputs);
	c->lease_thread = lease_thread_start(&c->enforcer, c->inputs->shared, c->inputs->loop, e);
	return c->lease_thread ? 0 : -1;
}

void containment_settle(struct containment *c)
{
	const struct policy *policy = &c->current.policy;
	const bool is_brief = policy->egress.count + policy->inbound.count < READING_RULES_MAX;
	/* This is just when a tap is likeliest to come. */
	WITH_PRIORITY(is_brief ? PRIORITY_TAPS : PRIORITY_ORDINARY);
	struct err e;

	if (c->state == CONTAINMENT_NONE)
		return;
	if (record_snapshot(c, &e) < 0 || closed_tap_sweep(&c->handles, false, NULL, &e) < 0)
		log_error(&e);
}

static enum lease_cause find_veto(const struct containment *c)
{
	if (c->ending)
		return CAUSE_RUN_ENDING;
	if (c->state == CONTAINMENT_CUT_OFF || c->flows_unrevoked)
		return CAUSE_RULES_OUTDATED;
	/* The tap is closed as it is. This has both directions closed, and the cut on record. */
	return inputs_lack_program(c->inputs) ? CAUSE_PROGRAM_DETACHED : CAUSE_NONE;
}

static int post_terms(const struct containment *c, struct err *e)
{
	struct lease_terms terms = { .veto = find_veto(c),
				     .deadline = c->deadline,
				     .on_full = c->inputs->spec->on_full };

	for (uint32_t i = 0; i < c->inputs->nic_count; i++)
		terms.links[i] = c->inputs->nics[i].link.index;
	return c->lease_thread ? lease_thread_post(c->lease_thread, &terms, c->recorder, e) : 0;
}

static void record_lease(struct containment *c)
{
	if (!c->lease_thread)
		return;
	const struct lease_changes changes = lease_thread_collect(c->lease_thread, &c->lease.lease);

	for (size_t i = 0; i < changes.count; i++)
		lease_record_add(&c->lease, c->inputs, &changes.items[i]);
	free(changes.items);
}

/* The tap is closed before anything is written, since a write may take any time. */
static void cut_off(struct containment *c, enum containment_state state, const struct err *why)
{
	struct err e;

	worsen(c, state);
	/* The thread tries again, so the next turn of the loop has a failure that lasts. */
	if (post_terms(c, &e) < 0)
		log_error(&e);
	/* A single failure is common, and means a link that went during the swap. */
	if (++c->failed_updates == 2)
		log_line("the guest is cut off until its rules can be updated: %s", why->text);
}

/* After any change of the rules. A flow that they forbid would go on passing one way. */
static void revoke_flows(struct containment *c)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);

	c->flows_unrevoked = flows_revoke(&c->enforcer, &c->current.policy, &c->revoke_failure) < 0;
	if (c->flows_unrevoked)
		cut_off(c, CONTAINMENT_HOST_CHANGED, &c->revoke_failure);
}

/* The change is made; a failure here leaves it in force, and is only worth a line. */
static void update_record(struct containment *c)
{
	struct err e;

	if (record_snapshot(c, &e) < 0)
		log_error(&e);
}

/* From REMOVED to HOST_CHANGED, since that state may have been hidden by the worse one. */
static int reinstall(struct containment *c, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	struct bundle *bundle = c->inputs->bundle;
	/* As of the loop's last turn: the thread also renews a lease in rules that were changed. */
	const int64_t renewed = c->lease.lease.renewed;
	const int64_t last_seen = renewed ? renewed : bundle->started;

	/* The new tables must get no lease before they have the guest's addresses again. */
	lease_thread_forget(c->lease_thread);
	for (int tries = 1; enforcer_install(&c->enforcer, &c->current.policy, taps_check_absent,
					     c->inputs, e) < 0;
	     tries++) {
		if (tries == REINSTALL_TRIES)
			return err_wrap(e, "the rules are gone and cannot be installed again");
		/* The likely cause is a link that has gone meanwhile. */
		inputs_read_links(c->inputs);
		follow_links(c);
	}
	c->state = CONTAINMENT_HOST_CHANGED;
	c->update_at = 0;
	record_lease(c);
	log_line("the rules were changed or flushed by someone else, and are installed again");
	bundle_event(bundle, "rules_reinstalled", NULL);
	BUNDLE_GAP(bundle, GAP_RULES_REMOVED, "firewall", last_seen, clock_wall(), 0, UNIT_FRAMES,
		   true);
	if (learned_addresses_restore(&c->addresses, e) < 0)
		return -1;
	revoke_flows(c);
	update_record(c);
	return 0;
}

/*
 * A swap overflows the watch with its own events. Comparing with the snapshot that follows would
 * show nothing but a link that went meanwhile, and take that for someone else's change.
 */
static void skip_own_events(struct containment *c)
{
	if (!c->enforcer.owned &&
	    enforcer_read_watch(&c->enforcer, c->rule_events) == RULES_CHANGED)
		worsen(c, CONTAINMENT_REMOVED);
}

static void change_rules(struct containment *c, bool host_changed)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	const struct policy *policy = &c->current.policy;
	struct err e;
	const bool swaps = c->state > CONTAINMENT_HOST_CHANGED;
	const int result = swaps ? enforcer_swap(&c->enforcer, policy, &e)
				 : enforcer_follow_host(&c->enforcer, policy, &e);
	const int64_t changed_at = clock_wall();

	if (result < 0) {
		cut_off(c, CONTAINMENT_CUT_OFF, &e);
	} else {
		c->state = CONTAINMENT_CURRENT;
		if (swaps)
			skip_own_events(c);
		revoke_flows(c);
	}
	if (host_changed)
		note_host_change(c, changed_at);
	if (result == 0)
		update_record(c);
}

/* From HOST_CHANGED, OUTDATED or CUT_OFF, to CURRENT if all goes well. */
static void update(struct containment *c)
{
	struct err e;
	const int host_changed = follow_host(c, &e);

	if (host_changed < 0) {
		cut_off(c, CONTAINMENT_CUT_OFF, &e);
	} else if (host_changed || c->state > CONTAINMENT_HOST_CHANGED) {
		change_rules(c, host_changed);
	} else {
		c->state = CONTAINMENT_CURRENT;
		if (c->flows_unrevoked)
			revoke_flows(c);
	}
	if (c->state == CONTAINMENT_CURRENT)
		c->failed_updates = 0;
	c->update_at = clock_steady() + UPDATE_INTERVAL;
}

static int repair(struct containment *c, struct err *e)
{
	const int64_t looked_at = clock_steady();

	/* The loop handles one event in a turn, and turns can be long. */
	on_host_event(c);
	if (follow_links(c)) {
		worsen(c, CONTAINMENT_OUTDATED);
		c->update_at = 0;
	}
	if (c->state == CONTAINMENT_REMOVED && reinstall(c, e) < 0)
		return -1;
	if (c->state != CONTAINMENT_CURRENT && clock_steady() >= c->update_at)
		update(c);
	if (c->state == CONTAINMENT_REMOVED && reinstall(c, e) < 0)
		return -1;
	if (c->state == CONTAINMENT_CURRENT)
		lease_thread_note_host(c->lease_thread, &c->current.host, looked_at);
	return 0;
}

static int keep_lease(struct containment *c, struct err *e)
{
	const int result = post_terms(c, e);

	record_lease(c);
	return result;
}

int containment_advance(struct containment *c, bool ending, int64_t deadline, struct err *e)
{
	if (c->state < CONTAINMENT_CURRENT)
		return 0;
	c->ending = ending;
	c->deadline = deadline;
	taps_close_renamed(&c->handles, c->inputs);
	gateway_process_advance(&c->gateway);
	if (repair(c, e) < 0 || learned_addresses_advance(&c->addresses, e) < 0)
		return -1;
	if (clock_steady() - c->inspected_at >= INSPECTION_INTERVAL) {
		c->inspected_at = clock_steady();
		limiter_drops_read(&c->limiter_drops, c->inputs);
		if (taps_check_programs(c->inputs, e) < 0)
			return -1;
	}
	if (gateway_check_links(&c->current.policy, c->inputs, e) < 0)
		return -1;
	if (!c->enforcer.owned && c->current.policy.egress.count < READING_RULES_MAX &&
	    clock_steady() - c->record.read_at >= READING_INTERVAL)
		policy_record_read_counters(&c->record);
	if (keep_lease(c, e) == 0)
		return 0;
	/* The lease's set can be found missing before the event of its removal is read. */
	if (e->code == ENOENT)
		worsen(c, CONTAINMENT_REMOVED);
	if (e->code != ENOENT || repair(c, e) < 0)
		return err_wrap(e, "cannot keep the lease");
	return keep_lease(c, e);
}

int containment_reload(struct containment *c, struct policy_source *source, struct err *e)
{
	__attribute__((cleanup(unload))) struct loaded_policy next = { .source = *source };

	*source = (struct policy_source){ 0 };
	if (c->state == CONTAINMENT_NONE)
		return err_usage(e, "this run only observes; start it with --policy");
	/* On record first: a policy that the bundle cannot show must not come into force. */
	if (load(c, &next, e) < 0 ||
	    named_rules_check_reload(&next.policy, next.source.path, c->current.source.resolved,
				     e) < 0 ||
	    gateway_process_prepare_reload(&c->gateway, &c->current.policy, &next.policy, e) < 0 ||
	    policy_record_add(&c->record, &next, e) < 0)
		return -1;
	if (enforcer_swap(&c->enforcer, &next.policy, e) < 0) {
		policy_record_withdraw(&c->record, e);
		return err_wrap(e, "the old policy stays in force");
	}
	policy_record_stamp(&c->record);
	const struct loaded_policy old = c->current;

	c->current = next;
	next = old;
	gateway_process_reload(&c->gateway);
	revoke_flows(c);
	update_record(c);
	return 0;
}

int containment_check_flows(const struct containment *c, struct err *e)
{
	if (!c->flows_unrevoked)
		return 0;
	*e = c->revoke_failure;
	return err_wrap(e, "the new policy is in force, but the flows that it forbids could not be "
			   "revoked, so the guest has no network until they are");
}

static void read_counts(struct containment *c)
{
	policy_record_read_counters(&c->record);
	limiter_drops_read(&c->limiter_drops, c->inputs);
	learned_addresses_refresh(&c->addresses);
}

void containment_describe(struct containment *c)
{
	if (c->state >= CONTAINMENT_CURRENT)
		read_counts(c);
	if (c->state >= CONTAINMENT_ENDED) {
		record_lease(c);
		policy_record_describe(&c->record, &c->current, &c->lease);
		json_put(json_object_get(c->inputs->bundle->manifest, "policy"), "dropped_by_tc",
			 json_count(c->limiter_drops.frames));
		learned_addresses_describe(&c->addresses);
		gateway_process_describe(&c->gateway,
					 json_object_get(c->inputs->bundle->manifest, "policy"));
	}
}

void containment_roll(struct containment *c, struct bundle *previous)
{
	if (c->state == CONTAINMENT_NONE)
		return;
	lease_record_roll(&c->lease);
	c->limiter_drops.frames = 0;
	policy_record_roll(&c->record, &c->current);
	learned_addresses_roll(&c->addresses);
	gateway_process_roll(&c->gateway, previous);
}

void containment_end(struct containment *c, bool guest_gone)
{
	scoped_names struct names taps = { 0 };
	scoped_names struct names closed = { 0 };
	struct err e;

	if (c->state < CONTAINMENT_CURRENT)
		return;
	const struct spec *spec = c->inputs->spec;

	c->state = CONTAINMENT_ENDED;
	c->ending = true;
	if (post_terms(c, &e) < 0)
		log_error(&e);
	record_lease(c);
	lease_thread_stop(&c->lease_thread);
	/* With the thread gone, the socket that may remove the tables needs no lock. */
	c->handles.nft = c->enforcer.nft;
	gateway_process_stop(&c->gateway);
	read_counts(c);
	address_record_sweep(c->lock);
	/* A guest that may still be running could get another NIC, which the tables keep closed. */
	const bool stay = guest_is_guarded(&spec->guest) && !guest_gone &&
			  !guest_is_surely_stopped(&spec->guest, inputs_arrived(c->inputs));

	taps_list(c->inputs, &taps);
	/* If this fails the tables stay too, with no lease, and the record stays for cleanup. */
	if (closed_tap_close_all(&c->handles, spec->name, &taps, &closed, &e) < 0 ||
	    (!stay && closed_tap_remove_tables(&c->handles, table_of(c), &e) < 0)) {
		log_error(&e);
		return;
	}
	if (!stay)
		rules_record_forget(c->lock);
	bundle_event(c->inputs->bundle, "rules_retired",
		     json_build("{so}", "closed", json_names(&closed)));
	if (closed_tap_sweep(&c->handles, false, NULL, &e) < 0)
		log_error(&e);
}

void containment_close(struct containment *c)
{
	if (c->state == CONTAINMENT_NONE)
		return;
	lease_thread_stop(&c->lease_thread);
	gateway_process_close(&c->gateway);
	learned_addresses_free(&c->addresses);
	enforcer_close(&c->enforcer);
	unload(&c->current);
	prefixes_free(&c->outside);
	json_decref(c->record.history);
	io_close(&c->host_events);
	io_close(&c->rule_events);
	c->state = CONTAINMENT_NONE;
}
