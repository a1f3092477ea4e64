#include "firewall/replay/replay.h"

#include <errno.h>

#include "core/clock.h"
#include "core/config/ini.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/input_lines.h"
#include "evidence/layout.h"
#include "firewall/replay/replay_frame.h"

/* An event is written some time after the kernel has taken the change. */
#define UNSURE (250 * MILLISECOND)
/* The kernel tells when it learned an address only to within a tick or two. */
#define LEARNED_EARLY (20 * MILLISECOND)
#define HEARD_MAX 65536

enum change_kind {
	CHANGE_LEASE,
	CHANGE_POLICY,
	CHANGE_HOST,
	CHANGE_TC_UNREAD,
	CHANGE_TC_READ,
	CHANGE_ADDRESS_LEARNED,
	CHANGE_ADDRESS_WITHDRAWN,
	CHANGE_ADDRESSES_FLUSHED,
};

struct change {
	int64_t time;
	size_t order;
	enum change_kind kind;
	uint32_t value; /* a bit for each NIC that is leased or meant, or the policy's number */
	json_t *host;
	struct ip address;
};

static void add_change(struct policy_replay *r, int64_t time, enum change_kind kind, uint32_t value,
		       json_t *host)
{
	r->changes = mem_grow(r->changes, r->change_count, sizeof(*r->changes));
	r->changes[r->change_count] =
		(struct change){ time, r->change_count, kind, value, json_incref(host) };
	r->change_count++;
}

static uint32_t nic_named(const struct policy_replay *r, const char *name)
{
	uint32_t mask = 0;

	for (uint32_t nic = 0; nic < SPEC_NICS_MAX; nic++)
		mask |= (uint32_t)text_equal(r->nics[nic].name, name) << nic;
	return mask;
}

static uint32_t nics_named(const struct policy_replay *r, const json_t *names)
{
	uint32_t mask = 0;

	json_each_item(names, i, name) {
		if (json_is_string(name))
			mask |= nic_named(r, json_string_value(name));
	}
	return mask;
}

static void add_address_change(struct policy_replay *r, int64_t time, enum change_kind kind,
			       const json_t *event)
{
	struct ip address;

	if (!ip_try(json_get_text(event, "address"), &address))
		return;
	add_change(r, time, kind, nic_named(r, json_get_text(event, "interface")), NULL);
	r->changes[r->change_count - 1].address = address;
}

static bool may_lack_frames(const struct input_reader *input)
{
	const json_t *manifest = input->manifest;

	return input->absent || json_array_size(json_object_get(manifest, "gaps")) ||
	       *json_get_text(manifest, "filter") || json_get_count(manifest, "snaplen");
}

static void on_address_event(struct policy_replay *r, const char *kind, int64_t time,
			     const json_t *event)
{
	const int64_t at = json_get_time(event, "at", time);

	if (text_equal(kind, "address_kept"))
		add_address_change(r, INT64_MIN, CHANGE_ADDRESS_LEARNED, event);
	else if (text_equal(kind, "address_restored"))
		add_address_change(r, time, CHANGE_ADDRESS_LEARNED, event);
	else if (text_equal(kind, "address_withdrawn"))
		add_address_change(r, time, CHANGE_ADDRESS_WITHDRAWN, event);
	/* The ACK itself tells the time better, where the capture is sure to have it. */
	else if (text_equal(kind, "address_learned") && may_lack_frames(r->input))
		add_address_change(r, at > LEARNED_EARLY ? at - LEARNED_EARLY : 0,
				   CHANGE_ADDRESS_LEARNED, event);
}

static void add_unread_time(struct policy_replay *r, int64_t until, const json_t *event)
{
	const uint32_t nic = nic_named(r, json_get_text(event, "interface"));
	const int64_t since = json_get_time(event, "since", until);

	if (!nic || since >= until)
		return;
	add_change(r, since, CHANGE_TC_UNREAD, nic, NULL);
	add_change(r, until, CHANGE_TC_READ, nic, NULL);
}

static void on_event(void *context, json_t *event)
{
	struct policy_replay *r = context;
	const char *kind = json_get_text(event, "event");
	const int64_t time = json_get_time(event, "time", 0);
	/* A supervisor that waits for its disk writes an event long after the change. */
	const int64_t at = json_get_time(event, "at", time);

	if (text_equal(kind, "lease_granted") || text_equal(kind, "lease_withdrawn"))
		add_change(r, at, CHANGE_LEASE, nics_named(r, json_object_get(event, "interfaces")),
			   NULL);
	else if (text_equal(kind, "lease_lapsed"))
		add_change(r, at, CHANGE_LEASE, 0, NULL);
	else if (text_equal(kind, "host_prefixes_changed"))
		add_change(r, at, CHANGE_HOST, 0, json_object_get(event, "host_prefixes"));
	else if (text_equal(kind, "rules_reinstalled"))
		add_change(r, time, CHANGE_ADDRESSES_FLUSHED, UINT32_MAX, NULL);
	else if (text_equal(kind, "tc_drops_unread"))
		add_unread_time(r, time, event);
	else
		on_address_event(r, kind, time, event);
}

static int compare_changes(const void *left, const void *right)
{
	const struct change *a = left;
	const struct change *b = right;

	return a->time != b->time ? COMPARE(a->time, b->time) : COMPARE(a->order, b->order);
}

static void read_nic(const json_t *interface, struct nic_spec *nic)
{
	TEXT_PUT(nic->name, "%s", json_get_text(interface, "name"));
	nic->has_mac = mac_parse(json_get_text(interface, "mac"), &nic->mac, ERR_IGNORED) == 0;
	nic->ip_from_dhcp = json_get_flag(interface, "ip_from_dhcp");
	json_each_item(json_object_get(interface, "ips"), i, ip) {
		if (nic->ips.count < SPEC_IPS_MAX && json_is_string(ip))
			nic->ips.count +=
				ip_try(json_string_value(ip), &nic->ips.items[nic->ips.count]);
	}
}

static int load_policy(struct policy_replay *r, struct err *e)
{
	const json_t *entry =
		json_array_get(json_object_get(r->record, "history"), r->policy_number);
	const char *file = json_get_text(entry, "file");
	scoped_fd int fd = r->input->open(r->input, file);
	scoped_policy_source struct policy_source source = {
		text_copy(file), .resolved = json_incref(json_object_get(entry, "resolved")),
		.replayed = true
	};
	scoped_prefixes struct prefixes host = { 0 };

	policy_free(&r->policy);
	r->stale = false;
	r->epoch++;
	source.text = fd < 0 ? NULL : io_slurp(fd, INI_FILE_MAX, &source.len);
	if (!source.text)
		return err_set(e, errno, "cannot read the policy %s", file);
	if (prefixes_from_json(&host, r->host ? r->host : json_object_get(entry, "host_prefixes"),
			       e) < 0)
		return -1;
	if (policy_load(&r->policy, &source, &host, e) == 0)
		return 0;
	policy_free(&r->policy);
	return -1;
}

static void change_addresses(struct policy_replay *r, const struct change *change)
{
	for (uint32_t nic = 0; nic < SPEC_NICS_MAX; nic++) {
		if (!(change->value >> nic & 1))
			continue;
		if (change->kind == CHANGE_ADDRESS_LEARNED)
			held_add(&r->held[nic], &change->address, change->time);
		else if (change->kind == CHANGE_ADDRESS_WITHDRAWN)
			held_remove(&r->held[nic], &change->address);
		else
			r->held[nic].count = 0;
	}
}

static bool is_of_tc(const struct change *change)
{
	return change->kind == CHANGE_TC_UNREAD || change->kind == CHANGE_TC_READ;
}

static void advance(struct policy_replay *r, int64_t time)
{
	struct err e;

	for (; r->next_change < r->change_count && r->changes[r->next_change].time <= time;
	     r->next_change++) {
		const struct change *change = &r->changes[r->next_change];

		if (change->kind == CHANGE_LEASE) {
			r->leased = change->value;
			continue;
		}
		if (is_of_tc(change)) {
			r->tc_unread[__builtin_ctz(change->value)] +=
				change->kind == CHANGE_TC_UNREAD ? 1 : -1;
			continue;
		}
		if (change->kind >= CHANGE_ADDRESS_LEARNED) {
			change_addresses(r, change);
			continue;
		}
		if (change->kind == CHANGE_POLICY)
			r->policy_number = change->value;
		r->host = change->host;
		r->stale = true;
	}
	if (r->stale && load_policy(r, &e) < 0)
		TEXT_PUT(r->trouble, "%s", e.text);
}

static bool is_near_a_change(const struct policy_replay *r, int64_t time)
{
	if (!r->changes)
		return false;

	const struct change *last = r->next_change ? &r->changes[r->next_change - 1] : NULL;

	/* Earlier versions noted this one before the kernel had it. */
	if (last && last->kind == CHANGE_HOST && time - last->time < UNSURE)
		return true;
	/* So may this one be, and one from before the bundle has no time. */
	if (last && last->kind == CHANGE_ADDRESS_LEARNED && last->time != INT64_MIN &&
	    time - last->time < 2 * LEARNED_EARLY)
		return true;
	for (size_t i = r->next_change; i < r->change_count && r->changes[i].time - time < UNSURE;
	     i++) {
		if (!is_of_tc(&r->changes[i]) &&
		    (r->changes[i].kind != CHANGE_LEASE || !r->always_leased))
			return true;
	}
	return false;
}

static void follow_dhcp(struct policy_replay *r, const struct captured *frame,
			const struct packet *p)
{
	struct held_addresses *held = &r->held[frame->nic];
	const struct mac *mac = &r->nics[frame->nic].mac;
	const int64_t time = frame->mark.time;

	if (!r->record)
		held_expire(held, time);
	if (frame->side != SIDE_NETWORK)
		return;
	if (r->record && !r->trouble[0])
		held_learn_as_rules(held, mac, &r->policy.dhcp_servers, p, time);
	else
		held_learn_observing(held, mac, p, time);
}

const struct frame_decision *replay_frame(struct policy_replay *r, const struct captured *frame,
					  const struct packet *packet, struct replay_flow *flow)
{
	const struct nic_spec *nic = &r->nics[frame->nic];

	if (r->record)
		advance(r, frame->mark.time);
	if (nic->ip_from_dhcp)
		follow_dhcp(r, frame, packet);
	if (!r->record || r->trouble[0] || packet->clipped) {
		r->unjudged += r->record && frame->side == SIDE_GUEST;
		return &replay_observe(r, frame->side == SIDE_GUEST ? nic : NULL, packet)->decision;
	}
	if (frame->side != SIDE_GUEST)
		return &replay_to_guest(r, packet, flow)->decision;

	const struct entry *entry = replay_from_guest(r, nic, packet, flow);
	const bool leased = r->always_leased || r->leased >> frame->nic & 1;
	uint64_t *count = leased ? entry->count : r->refusals[NO_LEASE]->count;

	r->unsure += is_near_a_change(r, frame->mark.time);
	if (count)
		++*count;
	if (r->tc_unread[frame->nic]) {
		r->sent_while_unread = true;
		r->blocked_while_unread += count != NULL;
	}
	r->later_fragments_passed += !count && flow->later_fragment;
	return &(leased || entry->count ? entry : r->refusals[NO_LEASE])->decision;
}

static int read_history(struct policy_replay *r, struct err *e)
{
	const json_t *history = json_object_get(r->record, "history");
	const json_t *manifest = r->input->manifest;
	size_t first = 0;

	for (uint32_t i = 1; i < json_array_size(history); i++)
		add_change(r, json_get_time(json_array_get(history, i), "time", 0), CHANGE_POLICY,
			   i, NULL);
	if (input_each_line(r->input, BUNDLE_EVENTS, on_event, r, NULL, e) < 0)
		return -1;
	SORT(r->changes, r->change_count, compare_changes);
	while (first < r->change_count && r->changes[first].kind != CHANGE_LEASE)
		first++;
	/* A rollover goes on under the lease that it had. */
	if (manifest_follows_rollover(manifest) &&
	    (first < r->change_count ? !r->changes[first].value
				     : json_get_flag(r->record, "network_open")))
		r->leased = UINT32_MAX;
	r->always_leased = !replay_dropped(r, NO_LEASE) && !r->input->live &&
			   !*json_get_text(manifest, "salvaged");
	r->stale = true;
	advance(r, INT64_MIN);
	return 0;
}

struct policy_replay *replay_open(const struct input_reader *input, struct err *e)
{
	struct policy_replay *r = mem_zeroed(1, sizeof(*r));
	const json_t *record = json_object_get(input->manifest, "policy");

	*r = (struct policy_replay){ input, json_is_object(record) ? record : NULL,
				     .entries = { sizeof(struct entry) },
				     .counts = { sizeof(uint64_t) },
				     .heard = { sizeof(uint64_t), HEARD_MAX } };
	for (size_t i = 0; i < SPEC_NICS_MAX; i++)
		read_nic(json_array_get(json_object_get(input->manifest, "interfaces"), i),
			 &r->nics[i]);
	for (size_t i = 0; i < REASONS; i++) {
		const char *name = reason_name((enum reason)i);

		r->refusals[i] =
			replay_entry(r,
				     (struct frame_decision){ ACTION_BLOCKED, name, NULL,
							      text_starts(name, "forged_"),
							      i == FORGED_MAC, i == NO_LEASE },
				     name);
	}
	if (r->record && read_history(r, e) < 0)
		replay_close(&r);
	return r;
}

const struct policy *replay_policy(const struct policy_replay *r)
{
	return &r->policy;
}

void replay_close(struct policy_replay **replay)
{
	struct policy_replay *r = *replay;

	if (!r)
		return;
	policy_free(&r->policy);
	for (size_t i = 0; i < r->change_count; i++)
		json_decref(r->changes[i].host);
	free(r->changes);
	map_free(&r->entries);
	map_free(&r->counts);
	map_free(&r->heard);
	free(r);
	*replay = NULL;
}
