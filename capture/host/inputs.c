#include "capture/host/inputs.h"

#include "capture/host/nic_accounting.h"
#include "capture/host/path_watch.h"
#include "capture/host/segments.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

#define POLL_WITHOUT_INOTIFY (5 * MILLISECOND)
/* A veth counts a frame just before it delivers it. */
#define DELIVERY_TIME (2 * MILLISECOND)

const struct nic *inputs_find_nic(const struct inputs *inputs, const char *link)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (text_equal(inputs->nics[i].spec.name, link))
			return &inputs->nics[i];
	}
	return NULL;
}

void inputs_log_stray(const struct inputs *inputs, const char *link)
{
	log_line("%s was added to the running guest; it is %s until the next start", link,
		 inputs->spec->policy ? "closed" : "not recorded");
}

static void on_link(void *context, const struct link *link, bool removed)
{
	struct inputs *inputs = context;

	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_on_link(&inputs->nics[i], link, removed);
	if (removed || link->index == inputs->stray_index ||
	    !guest_owns_link(&inputs->spec->guest, link->name) ||
	    inputs_find_nic(inputs, link->name))
		return;
	inputs->stray_index = link->index;
	inputs_log_stray(inputs, link->name);
	BUNDLE_GAP(inputs->bundle, GAP_LINK_NOT_RECORDED, link->name, clock_wall(), clock_wall(), 0,
		   UNIT_FRAMES, true);
}

void inputs_read_links(struct inputs *inputs)
{
	if (links_read(&inputs->links))
		return;
	bundle_event(inputs->bundle, "netlink_overrun", NULL);
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_resync(&inputs->nics[i]);
}

static void on_links_ready(void *context)
{
	struct inputs *inputs = context;

	inputs_read_links(inputs);
	/* Starting cannot wait for the next tick, as stopping can. */
	if (!inputs->early_bind.awaited)
		early_bind_update(&inputs->early_bind, inputs->nics, inputs->nic_count);
}

static void on_appeared(void *context, int watch, const char *name)
{
	struct inputs *inputs = context;

	for (uint32_t i = 0; i < inputs->port_count; i++) {
		struct serial_port *port = &inputs->ports[i];

		if (name && (watch != inputs->path_watches[i] || !strstr(port->path, name)))
			continue;
		inputs->appearances[i] += name && text_equal(strrchr(port->path, '/') + 1, name);
		inputs->path_watches[i] = path_watch_add(inputs->paths, port->path);
		serial_port_retry_now(port);
	}
}

static bool carried_frames(const struct inputs *inputs)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (inputs->nics[i].link_counters_read[FROM_GUEST].value)
			return true;
	}
	return false;
}

bool inputs_heard_guest(const struct inputs *inputs)
{
	bool heard = false;

	for (uint32_t i = 0; i < inputs->nic_count; i++)
		heard |= inputs->nics[i].link_counters_read[FROM_GUEST].most > 0 ||
			 inputs->shared->nics[i].in_open_segment[FROM_GUEST] > 0;
	for (uint32_t i = 0; i < inputs->port_count; i++)
		heard |= inputs->shared->ports[i].taken > 0;
	return heard;
}

static void on_paths_ready(void *context)
{
	struct inputs *inputs = context;

	memset(inputs->appearances, 0, sizeof(inputs->appearances));
	path_watch_read(inputs->paths, on_appeared, inputs);
	for (uint32_t i = 0; i < inputs->port_count; i++) {
		/* Of several files that took the name, only the last can still be opened by it. */
		if (inputs->appearances[i] > 1 && inputs->ports[i].source.kind == SOURCE_FILE)
			losses_add(&inputs->ports[i].losses, GAP_SERIAL_ROTATION, 0, true);
	}
}

int inputs_add_port(struct inputs *inputs, const char *path, bool running, struct err *e)
{
	const uint32_t index = inputs->port_count++;
	struct serial_port *port = &inputs->ports[index];

	serial_port_open(port, index, path, &inputs->shared->ports[index], inputs->bundle);
	if (running)
		serial_port_retry_now(port);
	port->guest_waits = !running && inputs->spec->guest.hypervisor && !carried_frames(inputs);
	if (index == 0 && (inputs->paths = path_watch_open()) >= 0 &&
	    loop_add(inputs->loop, inputs->paths, &inputs->paths_watch, e) < 0)
		return -1;
	inputs->path_watches[index] = path_watch_add(inputs->paths, path);
	if (serial_port_connect(port) || port->failure.status != STATUS_USAGE)
		return 0;
	*e = port->failure;
	return err_wrap(e, "serial %s", path);
}

void inputs_init(struct inputs *inputs, const struct spec *spec, struct bundle *bundle,
		 struct shared_counters *shared, const struct loop *loop)
{
	*inputs = (struct inputs){ .spec = spec,
				   .bundle = bundle,
				   .shared = shared,
				   .loop = loop,
				   .paths = -1,
				   .links_watch = { on_links_ready, inputs },
				   .paths_watch = { on_paths_ready, inputs } };
}

/* Before the first look at a link, so that none can slip between the two. */
int inputs_listen(struct inputs *inputs, struct err *e)
{
	if (links_open(&inputs->links, on_link, inputs, e) < 0)
		return -1;
	return loop_add(inputs->loop, links_fd(&inputs->links), &inputs->links_watch, e);
}

static int open_nic(struct inputs *inputs, uint32_t number, const struct nic_spec *spec,
		    struct err *e)
{
	struct nic *nic = &inputs->nics[number];
	struct limits *limits = &inputs->shared->limits;

	if (nic_open(nic, spec, inputs->spec, &inputs->links, &inputs->shared->nics[number],
		     inputs->bundle, e) < 0 ||
	    nic_open_ring(nic, &inputs->in_line, number, e) < 0)
		return -1;
	limits->ring_size =
		nic_is_inline(nic) ? nic->in_line.program.ring_size : inputs->spec->ring_size;
	return 0;
}

int inputs_open_nics(struct inputs *inputs, struct err *e)
{
	const struct spec *spec = inputs->spec;

	while (inputs->nic_count < spec->nic_count) {
		const uint32_t i = inputs->nic_count++;

		if (open_nic(inputs, i, &spec->nics[i], e) < 0)
			return -1;
	}
	for (struct nic *nic = inputs->nics; nic < inputs->nics + inputs->nic_count; nic++) {
		/* A running guest goes on as it was. The recorder's limit comes before the lease.
		 */
		if (nic_is_inline(nic))
			nic->in_line.program.state->limit = spec->max_packets / spec->nic_count;
		if (nic_adopt(nic, e) < 0)
			return -1;
	}
	early_bind_update(&inputs->early_bind, inputs->nics, inputs->nic_count);
	return 0;
}

int inputs_open_ports(struct inputs *inputs, struct err *e)
{
	const struct spec *spec = inputs->spec;

	for (size_t i = 0; i < spec->serials.count; i++) {
		if (inputs_add_port(inputs, spec->serials.items[i], false, e) < 0)
			return -1;
	}
	return 0;
}

int inputs_add_nic(struct inputs *inputs, const struct nic_spec *spec, struct err *e)
{
	struct nic *nic = &inputs->nics[inputs->nic_count];
	const int64_t before = clock_wall();

	if (open_nic(inputs, inputs->nic_count, spec, e) < 0 || nic_adopt(nic, e) < 0) {
		nic_close(nic);
		return -1;
	}
	inputs->nic_count++;
	/* The run is not owed this NIC: a hot-plug that fails takes its tap away again. */
	nic->ever_up = true;
	if (!nic->link.index)
		nic->gone_since = clock_steady();
	const uint64_t missed = nic->link_counters_read[FROM_GUEST].value;

	if (missed)
		BUNDLE_GAP(inputs->bundle, GAP_LINK_NOT_RECORDED, spec->name, before - SECOND,
			   clock_wall(), missed, UNIT_FRAMES, false);
	return 0;
}

void inputs_close_nics(struct inputs *inputs)
{
	early_bind_stop(&inputs->early_bind);
	while (inputs->nic_count)
		nic_close(&inputs->nics[--inputs->nic_count]);
	egress_link_close(&inputs->in_line.egress);
}

void inputs_close(struct inputs *inputs)
{
	if (!inputs->spec)
		return;
	inputs_close_nics(inputs);
	for (uint32_t i = 0; i < inputs->port_count; i++)
		serial_port_close(&inputs->ports[i]);
	links_close(&inputs->links);
	io_close(&inputs->paths);
	inputs->spec = NULL;
}

int64_t inputs_connect(struct inputs *inputs, bool all)
{
	const int64_t now = clock_steady();
	int64_t next = NEVER;

	for (uint32_t i = 0; i < inputs->port_count; i++) {
		struct serial_port *port = &inputs->ports[i];

		if (all || now >= port->retry_at)
			serial_port_connect(port);
		if (inputs->path_watches[i] < 0 && port->fd < 0)
			port->retry_at = clock_sooner(port->retry_at, now + POLL_WITHOUT_INOTIFY);
		next = clock_sooner(next, port->retry_at);
	}
	return next;
}

void inputs_poll(struct inputs *inputs, bool counters)
{
	early_bind_update(&inputs->early_bind, inputs->nics, inputs->nic_count);
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		nic_keep_attached(&inputs->nics[i]);
		nic_poll(&inputs->nics[i]);
		if (counters)
			nic_refresh(&inputs->nics[i]);
	}
	for (uint32_t i = 0; i < inputs->port_count; i++)
		serial_port_poll(&inputs->ports[i]);
}

void inputs_mark(struct inputs *inputs, bool last)
{
	inputs_read_links(inputs);
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_mark(&inputs->nics[i]);
	for (uint32_t i = 0; i < inputs->port_count; i++) {
		serial_port_poll(&inputs->ports[i]);
		losses_mark(&inputs->ports[i].losses);
	}
	clock_sleep(DELIVERY_TIME);
	if (!last)
		return;
	early_bind_stop(&inputs->early_bind);
	/* A link that was too far gone to be read has sent its final counters by now. */
	inputs_read_links(inputs);
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		struct nic *nic = &inputs->nics[i];

		if (!nic->link.index)
			nic_mark(nic);
		nic_retire(nic);
	}
}

void inputs_settle(struct inputs *inputs, bool last)
{
	inputs_read_links(inputs);
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_settle(&inputs->nics[i], last);
	for (uint32_t i = 0; i < inputs->port_count; i++)
		serial_port_settle(&inputs->ports[i], last);
}

void inputs_roll(struct inputs *inputs)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		nic_roll(&inputs->nics[i]);
	for (uint32_t i = 0; i < inputs->port_count; i++)
		serial_port_roll(&inputs->ports[i]);
	inputs->shared->packet_bytes = inputs->shared->serial_bytes = 0;
}

void inputs_carry(const struct inputs *inputs)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++)
		losses_carry(&inputs->nics[i].losses);
	for (uint32_t i = 0; i < inputs->port_count; i++)
		losses_carry(&inputs->ports[i].losses);
}

void inputs_move_spares(struct inputs *inputs, const struct bundle *previous)
{
	for (struct nic *nic = inputs->nics; nic < inputs->nics + inputs->nic_count; nic++) {
		const struct address_text series = nic_segment_stem(&nic->spec);
		struct err e;

		if (segments_move_spare(previous, inputs->bundle, series.text, &e) == 0)
			continue;
		/* What the recorder writes to it is then lost, and counted. */
		log_error(&e);
		segments_remove_spare(previous, series.text);
	}
}

void inputs_describe(const struct inputs *inputs)
{
	json_t *interfaces = json_build("[]");
	json_t *serial = json_build("[]");
	bool ring_basis = false;

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		json_push(interfaces, nic_describe(&inputs->nics[i]));
		ring_basis |= inputs->nics[i].ring_basis;
	}
	for (uint32_t i = 0; i < inputs->port_count; i++)
		json_push(serial, serial_port_describe(&inputs->ports[i]));
	json_merge(inputs->bundle->manifest,
		   json_build("{ss so so}", "completeness_basis", nic_basis_name(ring_basis),
			      "interfaces", interfaces, "serial", serial));
	json_merge(inputs->bundle->manifest,
		   json_build("{ss so}", "capture",
			      inputs->in_line.egress.index ? "inline" : "passive", "capture_reason",
			      json_text(inputs->capture_reason)));
}

bool inputs_lack_program(const struct inputs *inputs)
{
	for (const struct nic *nic = inputs->nics; nic < inputs->nics + inputs->nic_count; nic++) {
		if (nic->in_line.detached_since && nic->link_counters_read[FROM_GUEST].value)
			return true;
	}
	return false;
}

uint32_t inputs_arrived(const struct inputs *inputs)
{
	uint32_t count = 0;

	for (uint32_t i = 0; i < inputs->nic_count; i++)
		count += inputs->nics[i].ever_up;
	return count;
}

bool inputs_awaiting(const struct inputs *inputs)
{
	return inputs->nic_count && !inputs_arrived(inputs);
}

int64_t inputs_gone_since(const struct inputs *inputs)
{
	int64_t latest = 0;

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		const struct nic *nic = &inputs->nics[i];

		if (nic->ever_up && !nic->gone_since)
			return NEVER;
		latest = nic->gone_since > latest ? nic->gone_since : latest;
	}
	return latest ? latest : NEVER;
}
