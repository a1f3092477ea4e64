#include "capture/host/nic.h"

#include <errno.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

#define BIND_SPIN_MAX (2 * MILLISECOND)

int nic_open(struct nic *nic, const struct nic_spec *spec, const struct spec *run,
	     const struct links *links, struct nic_counters *shared, struct bundle *bundle,
	     struct err *e)
{
	const uint32_t snaplen = snaplen_of(run);

	*nic = (struct nic){ .spec = *spec,
			     .run = run,
			     .links = links,
			     .shared = shared,
			     .ring = -1,
			     .ring_basis = run->filter != NULL };
	nic->facts = json_build("{sn sn sn}", "kind", "mtu", "offloads");
	nic->losses =
		(struct losses){ .bundle = bundle, .unit = UNIT_FRAMES, .polled = clock_wall() };
	TEXT_PUT(nic->losses.source, "%s", spec->name);
	shared->spec = *spec;
	if (filter_compile(&nic->port_filter, run->filter, NULL, snaplen, e) < 0 ||
	    (spec->has_mac &&
	     filter_compile(&nic->shared_filter, run->filter, &spec->mac, snaplen, e) < 0))
		return -1;
	return 0;
}

int nic_open_ring(struct nic *nic, struct inline_run *run, uint32_t number, struct err *e)
{
	if (run->egress.index)
		return nic_inline_open(&nic->in_line, run, number, nic->run, &nic->port_filter, e);
	nic->ring = ring_create(nic->run->ring_size, e);
	return nic->ring < 0 ? -1 : 0;
}

void nic_close(struct nic *nic)
{
	io_close(&nic->ring);
	nic_inline_close(&nic->in_line);
	filter_free(&nic->port_filter);
	filter_free(&nic->shared_filter);
	json_decref(nic->facts);
}

struct address_text nic_segment_stem(const struct nic_spec *spec)
{
	struct address_text series = mac_format(&spec->mac, '-');

	if (!spec->has_mac || spec->repeats_mac)
		TEXT_PUT(series.text, "%s", spec->name);
	return series;
}

static enum link_role role_of(const struct link *link)
{
	if (link_is_shared(link))
		return LINK_ROLE_SHARED;
	if (text_equal(link->kind, "macvtap") || text_equal(link->kind, "ipvtap"))
		return LINK_ROLE_REVERSED;
	return LINK_ROLE_PORT;
}

static uint64_t counter_of(const struct nic *nic, const struct link *link, size_t direction)
{
	return (direction == FROM_GUEST) == (nic->role == LINK_ROLE_REVERSED) ? link->sent
									      : link->received;
}

static void note(const struct nic *nic, const char *event)
{
	bundle_event(
		nic->losses.bundle, event,
		json_build("{ss si}", "interface", nic->spec.name, "ifindex", nic->link.index));
	nic->losses.bundle->changed = true;
}

static void read_counters(struct nic *nic, const struct link *link)
{
	for (size_t d = 0; d < DIRECTIONS; d++)
		link_counter_read(&nic->link_counters_read[d], counter_of(nic, link, d));
}

/*
 * Only a tap's carrier says that the hypervisor let go of it. A guest can drop a veth's carrier
 * itself, and must not be able to end its own recording.
 */
static void follow_carrier(struct nic *nic, const struct link *link, bool carried_frames)
{
	nic->had_carrier |= (link->up && link->carrier) || carried_frames;
	nic->ever_carrier |= nic->had_carrier;
	if (!text_equal(link->kind, "tun"))
		return;
	const bool released = nic->had_carrier && !link->carrier;

	if (released == (nic->gone_since != 0))
		return;
	nic->gone_since = released ? clock_steady() : 0;
	note(nic, released ? "carrier_lost" : "carrier_back");
}

/* A tap forgets its offloads when the guest resets the device, so whatever was once on stays. */
static void note_offloads(const struct nic *nic)
{
	json_t *offloads = links_offloads(nic->links, nic->spec.name);

	if (!offloads)
		return;
	json_each_member(json_object_get(nic->facts, "offloads"), name, on) {
		if (json_is_true(on))
			json_put(offloads, name, json_true());
	}
	json_put(nic->facts, "offloads", offloads);
}

static void follow(struct nic *nic, const struct link *link)
{
	const bool carried_frames =
		counter_of(nic, link, FROM_GUEST) > nic->link_counters_read[FROM_GUEST].value;

	read_counters(nic, link);
	if (link->up != nic->link.up)
		note(nic, link->up ? "link_up" : "link_down");
	nic->link = *link;
	nic->ever_up |= link->up;
	follow_carrier(nic, link, carried_frames);
	json_merge(nic->facts,
		   json_build("{so si}", "kind",
			      json_text(text_equal(link->kind, "tun") ? "tap" : link->kind), "mtu",
			      (int)link->mtu));
	note_offloads(nic);
}

static int check_recordable(const struct nic *nic, const struct link *link, struct err *e)
{
	if (!link->ethernet)
		return err_usage(
			e, "%s is not an Ethernet link; give the guest's tap, veth or macvtap",
			link->name);
	if (role_of(link) == LINK_ROLE_SHARED && nic->run->policy)
		return err_usage(e,
				 "%s is a shared bridge, and a policy there would hit other "
				 "guests; give the guest's own port",
				 link->name);
	/* The guest's frames leave by egress there, where a dropped frame is never captured. */
	if (role_of(link) == LINK_ROLE_REVERSED && nic->run->policy)
		return err_usage(e,
				 "%s is a macvtap, which can be recorded but not contained; use a "
				 "tap, or no policy",
				 link->name);
	if (role_of(link) == LINK_ROLE_SHARED && !nic->spec.has_mac)
		return err_usage(e,
				 "%s is a shared bridge; add mac=MAC to say which guest, or give "
				 "the guest's own port",
				 link->name);
	return 0;
}

static void begin_accounting(struct nic *nic, const struct link *link, bool adopted)
{
	const bool usable =
		nic_is_inline(nic) || (!nic->run->filter && nic->role != LINK_ROLE_SHARED);
	struct link after;
	const bool still_there =
		links_query(nic->links, link->index, link->name, &after, ERR_IGNORED) > 0;

	nic->ring_basis |= !usable;
	for (size_t d = 0; d < DIRECTIONS; d++) {
		/* A tap counts a frame only when the guest reads it, perhaps much later. */
		link_counter_begin(&nic->link_counters_read[d], counter_of(nic, link, d),
				   usable && (d == FROM_GUEST || !link->up));
		if (!adopted && nic->bound_while_down == link->index)
			continue;
		if (still_there)
			link_counter_bound(&nic->link_counters_read[d], counter_of(nic, &after, d),
					   adopted);
		else if (d == FROM_GUEST)
			link_counter_missed(&nic->link_counters_read[d]);
	}
}

/* To sleep on the socket's lock would give the processor back to the link's creator. */
bool nic_bind_prepared(struct nic *nic, int link)
{
	const int64_t deadline = clock_steady() + BIND_SPIN_MAX;

	while (atomic_exchange(&nic->binding, true) && clock_steady() < deadline)
		continue;
	const bool bound = ring_bind_if_free(nic->ring, link);

	nic->binding = false;
	return bound;
}

static int bind_ring(struct nic *nic, const struct link *link, bool adopted, struct err *e)
{
	const bool shared = nic->role == LINK_ROLE_SHARED;

	/* Attaching a filter locks the socket for long, and would keep the early threads out. */
	if (nic->prepared && nic->role == LINK_ROLE_PORT)
		nic_bind_prepared(nic, link->index);
	nic->prepared = false;
	if (!nic_is_inline(nic))
		return ring_bind(nic->ring, link->index,
				 shared ? &nic->shared_filter : &nic->port_filter, shared, e);
	if (nic_inline_attach(&nic->in_line, link->index, e) == 0)
		return 0;
	if (adopted || e->code == ENODEV)
		return -1;
	/* The hypervisor may just be replacing the qdisc. Until the next try, nothing passes. */
	log_line("%s is closed for now: %s", link->name, e->text);
	return 0;
}

/* Nothing slow may come before the bind: the guest is already on its way. */
static int attach(struct nic *nic, const struct link *link, bool adopted, struct err *e)
{
	if (check_recordable(nic, link, e) < 0)
		return -1;
	nic->shared->role = nic->role = role_of(link);
	/* A link that is gone again still has its events to come, and they say what was missed. */
	if (bind_ring(nic, link, adopted, e) < 0 && e->code != ENODEV)
		return err_wrap(e, "%s", link->name);
	begin_accounting(nic, link, adopted);
	nic->link = (struct link){ .index = link->index };
	nic->had_carrier = false;
	nic->gone_since = 0;
	note(nic, "link_attached");
	follow(nic, link);
	return 0;
}

static void attach_or_note(struct nic *nic, const struct link *link)
{
	struct err e;

	if (nic->retired || nic->released || link->index == nic->refused_index ||
	    attach(nic, link, false, &e) == 0)
		return;
	log_error(&e);
	nic->refused_index = link->index;
	losses_add(&nic->losses, GAP_LINK_UNUSABLE, 0, true);
}

/* The kernel has unbound the ring from a link that is gone, and it may be on the next by now. */
static void detach(struct nic *nic, const char *event, bool final_counters, bool lives_on)
{
	struct err e;

	for (size_t d = 0; d < DIRECTIONS; d++)
		link_counter_end(&nic->link_counters_read[d], final_counters);
	if (nic_is_inline(nic))
		nic_inline_detach(&nic->in_line);
	else if (lives_on && ring_mute(nic->ring, &e) < 0)
		log_error(&e);
	note(nic, event);
	nic->link = (struct link){ 0 };
	nic->released = guest_borrows_name(&nic->run->guest, nic->spec.name);
	if (nic->ever_up && !nic->gone_since)
		nic->gone_since = clock_steady();
}

int nic_adopt(struct nic *nic, struct err *e)
{
	struct link link;
	const int found = links_query(nic->links, 0, nic->spec.name, &link, e);

	if (found <= 0)
		return found;
	nic->adopted = link.up && link.carrier;
	return attach(nic, &link, true, e);
}

void nic_on_link(struct nic *nic, const struct link *link, bool removed)
{
	const bool current = link->index == nic->link.index;
	const bool named = text_equal(link->name, nic->spec.name);

	if (link->index == nic->refused_index && (removed || !named))
		nic->refused_index = 0;
	if (current && !named && !removed)
		nic->renamed = *link;
	if (current && named && !removed) {
		follow(nic, link);
	} else if (current) {
		read_counters(nic, link);
		/* The link lives on, and whatever it carries from now on is not seen. */
		if (!removed || link->moved)
			losses_add(&nic->losses, GAP_LINK_RENAMED, 0, true);
		/* A veth's received count goes with its peer, before the event is sent. */
		detach(nic, removed ? "link_removed" : "link_renamed",
		       !text_equal(link->kind, "veth"), !removed);
	} else if (named && !removed) {
		if (nic->link.index)
			detach(nic, "link_removed", false, true);
		attach_or_note(nic, link);
	}
}

void nic_resync(struct nic *nic)
{
	struct link link = { 0 };
	struct err e;

	if (nic->released)
		return;

	const int found = links_query(nic->links, 0, nic->spec.name, &link, &e);

	if (found > 0 && link.index == nic->link.index) {
		follow(nic, &link);
		return;
	}
	losses_add(&nic->losses, GAP_LINK_EVENTS_LOST, 0, true);
	if (found < 0) {
		log_error(&e);
		return;
	}
	if (nic->link.index)
		detach(nic, "link_removed", false, true);
	/* All that a link carried before it was found is missing. */
	link.received = link.sent = 0;
	if (found)
		attach_or_note(nic, &link);
}

void nic_refresh(struct nic *nic)
{
	struct link link;
	struct err e;
	const int found = nic->link.index ? links_query(nic->links, nic->link.index, nic->spec.name,
							&link, &e)
					  : 0;

	if (found < 0) {
		log_error(&e);
		nic->ring_basis = true;
	}
	if (found <= 0 || !text_equal(link.name, nic->spec.name))
		return;
	/* The kernel holds carrier events back for up to a second, and merges them. */
	follow_carrier(nic, &link,
		       counter_of(nic, &link, FROM_GUEST) >
			       nic->link_counters_read[FROM_GUEST].value);
	read_counters(nic, &link);
}

void nic_retire(struct nic *nic)
{
	struct err e;

	nic->retired = true;
	if (nic_is_inline(nic))
		nic_inline_mute(&nic->in_line);
	else if (ring_mute(nic->ring, &e) < 0)
		log_error(&e);
}

void nic_keep_attached(struct nic *nic)
{
	struct nic_inline *in_line = &nic->in_line;
	struct link link;

	if (!nic_is_inline(nic) || !nic->link.index || nic->retired)
		return;
	if (in_line->detached_since) {
		if (nic_inline_reattach(in_line))
			note(nic, "program_attached");
		return;
	}
	/* A link that has gone has taken the program along, and its event is still to come. */
	if (nic_inline_is_attached(in_line) ||
	    links_query(nic->links, nic->link.index, nic->spec.name, &link, ERR_IGNORED) == 0)
		return;
	in_line->detached_since = clock_steady();
	nic_refresh(nic);
	note(nic, "program_detached");
}
