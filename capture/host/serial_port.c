#include "capture/host/serial_port.h"

#include <errno.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* The fastest guests print about this soon after their socket appears. */
#define LATE_AFTER (40 * MILLISECOND)
/* A socket refuses between its bind and its listen, and no event marks the listen. */
#define EAGER_INTERVAL (2 * MILLISECOND)
#define EAGER_TIME (2 * SECOND)
#define RETRY_INTERVAL (250 * MILLISECOND)
#define RECONNECT_PAUSE (20 * MILLISECOND)
#define INPUT_MAX MIB

char *serial_port_file(uint32_t index, const char *suffix)
{
	return text_format("serial/%u.%s", index, suffix);
}

void serial_port_open(struct serial_port *port, uint32_t index, const char *path,
		      struct serial_counters *shared, struct bundle *bundle)
{
	*port = (struct serial_port){ .index = index,
				      .path = text_copy(path),
				      .shared = shared,
				      .fd = -1,
				      .wanted_since = clock_wall() };
	port->losses = (struct losses){ .bundle = bundle,
					.unit = UNIT_BYTES,
					.polled = port->wanted_since };
	TEXT_PUT(port->losses.source, "serial/%u", index);
}

void serial_port_close(struct serial_port *port)
{
	io_close(&port->fd);
	sink_abandon(&port->input);
	free(port->path);
}

static void note(const struct serial_port *port, const char *event, json_t *details)
{
	json_put(details, "port", json_count(port->index));
	bundle_event(port->losses.bundle, event, details);
}

static void unknown_loss(struct serial_port *port, enum gap_cause cause, int64_t from)
{
	BUNDLE_GAP(port->losses.bundle, cause, port->losses.source, from, clock_wall(), 0,
		   UNIT_BYTES, true);
}

static bool heard_anything(const struct serial_port *port)
{
	return port->shared->taken > port->taken_before_connect;
}

/* A socket or pty drops what is printed while nobody listens. */
static void judge_delay(struct serial_port *port, bool at_start)
{
	const int64_t since =
		port->source.born > port->refused_at ? port->source.born : port->refused_at;

	if (!port->source.born || port->reconnected || (at_start && port->guest_waits) ||
	    clock_wall() - since <= LATE_AFTER)
		return;
	port->late = true;
	/* What came before the run is not the run's to lose. */
	if (!at_start)
		unknown_loss(port, GAP_SERIAL_LATE, since);
}

/* What a file holds when the run starts is another run's, or from before this one. */
static void skip_old_content(struct serial_port *port)
{
	const off_t size = lseek(port->fd, 0, SEEK_END);

	port->skipped = size > 0 ? (uint64_t)size : 0;
}

static bool has_hung_up(int socket)
{
	struct pollfd peer = { socket, POLLRDHUP, 0 };

	return poll(&peer, 1, 0) > 0;
}

/* Waiting alone is no loss: a hypervisor accepts only when its guest is about to run. */
static void check_slot(struct serial_port *port)
{
	if (port->fd < 0 || port->source.kind != SOURCE_SOCKET || port->accepted)
		return;
	const bool serving = source_is_queued(port->fd) && source_is_serving(&port->source);

	port->accepted = !source_is_queued(port->fd);
	/* A server that has just served us and left looks like one that never accepted. */
	if (serving && !port->accepted && !port->reconnected && !has_hung_up(port->fd))
		losses_add(&port->losses, GAP_SERIAL_NOT_SERVED, 0, true);
}

static void take_connection(struct serial_port *port, int fd, const struct source *source,
			    bool at_start)
{
	io_close(&port->fd);
	port->fd = fd;
	port->reconnected = source_same(source, &port->source);
	port->source = *source;
	port->taken_before_connect = port->shared->taken;
	if (port->generation++ == 0)
		port->first_connected = clock_wall();
	if (source->kind == SOURCE_FILE && at_start)
		skip_old_content(port);
	judge_delay(port, at_start);
	port->accepted = false;
	check_slot(port);
	note(port, "serial_connected", json_build("{ss}", "kind", source_kind_name(source->kind)));
	port->losses.bundle->changed = true;
}

static bool worth_opening(const struct serial_port *port, const struct source *found)
{
	const bool same = source_same(found, &port->source);

	if (port->fd >= 0)
		return !same &&
		       (port->source.kind == SOURCE_FILE || port->source.kind == SOURCE_FIFO);
	/* After a hang-up a pty's number goes to the next comer, who may be root's own shell. */
	if (found->kind == SOURCE_PTY && port->source.kind == SOURCE_PTY)
		return found->linked && found->born != port->source.born;
	return true;
}

bool serial_port_connect(struct serial_port *port)
{
	const bool at_start = port->retry_at == 0;
	const int64_t now = clock_steady();
	struct source found = { 0 };
	scoped_fd int handle = source_find(port->path, &found, &port->failure);
	/* No event comes from the far end of a link that points to nothing yet. */
	const bool eager = port->fd < 0 && (now < port->eager_until ||
					    (handle < 0 && found.linked && !port->generation));

	port->retry_at = now + (eager ? EAGER_INTERVAL : RETRY_INTERVAL);
	if (handle < 0 || !worth_opening(port, &found))
		return false;
	const int fd = source_open(handle, &found, &port->failure);

	if (fd >= 0)
		take_connection(port, fd, &found, at_start);
	else if (port->failure.code == ECONNREFUSED)
		port->refused_at = clock_wall();
	return fd >= 0;
}

void serial_port_retry_now(struct serial_port *port)
{
	port->retry_at = clock_steady();
	port->eager_until = port->retry_at + EAGER_TIME;
}

static void judge_connection(struct serial_port *port, bool never_accepted)
{
	/* Reconnecting to a server that is on its way out proves nothing, unless it speaks. */
	if (port->reconnected && heard_anything(port))
		unknown_loss(port, GAP_SERIAL_DISCONNECTED, port->first_connected);
	else if (!port->reconnected && never_accepted && !heard_anything(port))
		unknown_loss(port, GAP_SERIAL_NOT_SERVED, port->first_connected);
	port->reconnected = false;
}

void serial_port_source_closed(struct serial_port *port, uint32_t generation, int error)
{
	if (generation != port->generation || port->fd < 0)
		return;
	judge_connection(port, error == ECONNRESET);
	port->hung_up |= port->source.kind == SOURCE_PTY;
	io_close(&port->fd);
	port->retry_at = clock_steady() +
			 (clock_steady() < port->eager_until ? EAGER_INTERVAL : RECONNECT_PAUSE);
	note(port, "serial_closed", json_build("{}"));
}

int serial_port_type(struct serial_port *port, const void *bytes, size_t len, struct err *e)
{
	scoped_free char *path = serial_port_file(port->index, "input");
	const uint64_t offset = sink_is_open(&port->input) ? port->input.size : 0;

	if (port->fd < 0 || (port->source.kind != SOURCE_SOCKET && port->source.kind != SOURCE_PTY))
		return err_set(e, 0, "%s takes no input: only a connected socket or pty does",
			       port->path);
	if (offset + len > INPUT_MAX)
		return err_set(e, 0, "a bundle takes at most 1 MiB of typed input for each port");
	if (!sink_is_open(&port->input)) {
		const int fd = bundle_open_file(port->losses.bundle, path, 0);

		if (fd < 0 || sink_open(&port->input, fd) < 0)
			return err_set(e, errno, "cannot record the input, so it was not sent");
	}
	if (sink_append(&port->input, bytes, len) < 0)
		return err_set(e, errno, "cannot record the input, so it was not sent");
	const ssize_t sent = write(port->fd, bytes, len);

	note(port, "console_input",
	     json_build("{so so so}", "offset", json_count(offset), "bytes", json_count(len),
			"sent", json_count(sent < 0 ? 0 : (uint64_t)sent)));
	return sent == (ssize_t)len ? 0 : err_set(e, 0, "the guest is not reading its console");
}

void serial_port_poll(struct serial_port *port)
{
	check_slot(port);
	losses_poll(&port->losses, port->shared->discarded);
}

static uint64_t bytes_in_bundle(const struct serial_port *port)
{
	scoped_free char *path = serial_port_file(port->index, "log");
	struct stat st;

	return fstatat(port->losses.bundle->dir, path, &st, 0) < 0 ? 0 : (uint64_t)st.st_size;
}

void serial_port_count_crash(struct serial_port *port)
{
	serial_port_poll(port);
	/* A read may have been under way, so the count is only a lower bound. */
	losses_crash(&port->losses, port->shared->taken,
		     port->written_before + bytes_in_bundle(port), true);
}

static void finish_input(struct serial_port *port)
{
	scoped_free char *path = serial_port_file(port->index, "input");
	struct digest digest;
	uint64_t size;

	if (!sink_is_open(&port->input))
		return;
	if (sink_close(&port->input, &digest, &size) < 0)
		losses_add(&port->losses, GAP_WRITE_ERROR, 0, true);
	bundle_finish_file(port->losses.bundle, path, &digest, size);
}

static bool is_superseded(const struct serial_port *port)
{
	struct source found;
	struct err e;
	scoped_fd int handle = source_find(port->path, &found, &e);

	return handle >= 0 && port->fd >= 0 && port->source.kind == SOURCE_SOCKET &&
	       !source_same(&found, &port->source);
}

void serial_port_settle(struct serial_port *port, bool last)
{
	serial_port_poll(port);
	/* A new server took the path while the old one kept us, and nobody has heard it. */
	if (is_superseded(port))
		unknown_loss(port, GAP_SERIAL_DISCONNECTED, port->first_connected);
	finish_input(port);
	if (!port->generation)
		unknown_loss(port, GAP_SERIAL_NEVER_CONNECTED, port->wanted_since);
	else if (port->fd >= 0 && port->source.kind == SOURCE_SOCKET &&
		 (last || !port->reconnected || heard_anything(port)))
		judge_connection(port, source_is_queued(port->fd));
}

static const char *state_of(const struct serial_port *port)
{
	if (!port->generation)
		return "never_connected";
	return port->fd >= 0 ? "connected" : "closed";
}

json_t *serial_port_describe(const struct serial_port *port)
{
	scoped_free char *file = serial_port_file(port->index, "log");
	json_t *entry = json_build(
		"{so ss so ss so sb}", "path", json_text(port->path), "file", file, "kind",
		json_text(source_kind_name(port->source.kind)), "state", state_of(port),
		"connected", port->generation ? json_time(port->first_connected) : json_null(),
		"connected_late", port->late);

	json_put(entry, "hung_up", json_boolean(port->hung_up));
	json_put(entry, "bytes", json_count(bytes_in_bundle(port)));
	json_put(entry, "bytes_discarded", json_count(port->losses.total - port->lost_before));
	json_put(entry, "bytes_skipped", json_count(port->skipped));
	if (!port->generation)
		json_put(entry, "error", json_text(port->failure.text));
	return entry;
}

void serial_port_roll(struct serial_port *port)
{
	port->written_before += bytes_in_bundle(port);
	port->lost_before = port->losses.total;
	port->skipped = 0;
	port->late = port->hung_up = false;
}
