/* What the supervisor reads from its children, whose part the input plays. */
#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/supervisor/gateway_files.h"
#include "agent/supervisor/gateway_process.h"
#include "agent/supervisor/lease.h"
#include "agent/supervisor/recorder_messages.h"
#include "capture/host/nic_accounting.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/seal.h"
#include "evidence/verify.h"
#include "firewall/kernel/snapshot.h"
#include "tests/fuzz/targets.h"

#define DELIVERED 5

/* In place of the C library's, so that a child is prepared but never started. */
pid_t fork(void)
{
	errno = EAGAIN;
	return -1;
}

struct fuzzed_run {
	struct spool spool;
	int run_dir;
	struct spec spec;
	struct bundle bundle;
	struct shared_counters shared;
	struct inputs inputs;
	struct recording recording;
};

/* It is bound to nothing. Without root there is none, and its unread counters are a gap. */
static int idle_ring(void)
{
	static int ring;

	ring = ring ? ring : socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);
	return ring;
}

/* One NIC, into whose ring the kernel has put some frames, and one console. */
static struct fuzzed_run *open_run(void)
{
	struct fuzzed_run *run = mem_zeroed(1, sizeof(*run));
	struct nic *nic = &run->inputs.nics[0];
	scoped_json json_t *facts = json_build("{}");
	struct err e;

	run->spool = (struct spool){ text_format("%s/state", fuzz_folder()), SPOOL_NO_GROUP };
	run->run_dir = io_open_dir(AT_FDCWD, fuzz_folder());
	must(spool_prepare(&run->spool, &e) == 0 &&
	     bundle_create(&run->bundle, &run->spool, "vm", run->run_dir, facts, NULL, &e) == 0);
	inputs_init(&run->inputs, &run->spec, &run->bundle, &run->shared, NULL);
	*nic = (struct nic){ .spec.name = "tap0",
			     .run = &run->spec,
			     .retired = true,
			     .shared = &run->shared.nics[0],
			     .ever_up = true,
			     .facts = json_build("{}"),
			     .losses = { &run->bundle, "tap0", UNIT_FRAMES, clock_wall() },
			     .ring_counts.delivered = DELIVERED };
	nic->ring = idle_ring();
	serial_port_open(&run->inputs.ports[0], 0, "/nowhere", &run->shared.ports[0], &run->bundle);
	run->inputs.ports[0].generation = 1;
	run->inputs.nic_count = run->inputs.port_count = 1;
	run->recording = (struct recording){ .inputs = &run->inputs, .shared = &run->shared };
	return run;
}

/* Whatever a child said, the bundle can be sealed and read, and misses no frame in silence. */
static void close_run(struct fuzzed_run *run)
{
	static EVP_PKEY *key;
	struct nic *nic = &run->inputs.nics[0];
	const struct bundle_ref ref = { run->bundle.path };
	scoped_verification struct verification verification = { 0 };
	struct digest hash;
	struct err e;

	key = key ? key : key_load_host(&run->spool, &e);
	nic_mark(nic);
	nic_settle(nic, true);
	serial_port_settle(&run->inputs.ports[0], true);
	inputs_describe(&run->inputs);
	must(seal_bundle(&run->bundle, key, &(struct seal){ clock_wall(), "stop" }, &hash, &e) ==
	     0);
	must(verify_bundle(&ref, NULL, VERIFY_NAMES, &verification, &e) == 0);
	if (completeness_of(run->bundle.manifest) == COMPLETE)
		must(verification_require_intact(&verification, &e) == 0 &&
		     nic->written[FROM_GUEST] + nic->written[TO_GUEST] >= DELIVERED);
	fuzz_remove(run->bundle.path);
	json_decref(nic->facts);
	serial_port_close(&run->inputs.ports[0]);
	bundle_close(&run->bundle);
	spool_free(&run->spool);
	io_close(&run->run_dir);
	free(run);
}

/* A recorder that has shown no sign of life gets no lease. */
static void check_lease(const struct fuzzed_run *run)
{
	const bool silent =
		run->shared.drain_heartbeat < clock_steady() - LEASE_MAX_MS * MILLISECOND;
	const struct lease_terms terms = { .deadline = NEVER };
	struct lease_changes changes = { 0 };
	struct lease lease = { 0 };

	must(lease_keep(&lease, NULL, &terms, &run->shared, &changes, ERR_IGNORED) == 0);
	must(lease.refusal || !silent);
}

/* A byte that picks a place in the shared memory, two that count words from there, and a value. */
static void write_shared(struct shared_counters *shared, struct cursor *input)
{
	void *const areas[] = { &shared->nics[0].ring_drops, &shared->ports[0],
				&shared->packet_bytes, shared };
	const size_t area = cursor_u8(input) % ARRAY_LEN(areas);
	char *const start = areas[area];
	const size_t words = (size_t)((char *)(shared + 1) - start) / sizeof(uint64_t);
	const size_t word = cursor_be16(input) % words;

	cursor_copy(input, start + word * sizeof(uint64_t), sizeof(uint64_t));
}

static bool play_recorder(struct recording *r, struct cursor *input)
{
	size_t len = sizeof(struct recorder_message);
	scoped_free char *data = fuzz_take_message(input, &len);

	return recording_on_message(r, data, len);
}

static void play_salvage(struct fuzzed_run *run, struct cursor *input)
{
	struct recording *r = &run->recording;
	struct salvage *s = &r->salvage;
	scoped_free char *path = recording_path(r, FILE_SEGMENT, 0);
	size_t len = sizeof(struct file_summary);
	scoped_free char *data = fuzz_take_message(input, &len);

	if (!r->segments[0].count)
		return;
	segments_salvage(s, &run->bundle, path, NULL);
	must(s->child.kind);
	s->child.succeeded = s->child.kind->on_message(s->child.owner, data, len);
	if (segments_salvaged(s, &run->bundle, path, ERR_IGNORED) == 0)
		recording_finish_segment(r, 0, &s->summary);
}

enum step {
	STEP_MESSAGE,
	STEP_SHARED,
	STEP_POLL,
	STEP_STATE,
	STEP_CRASH,
	STEPS,
};

/* Each step is a byte, and what it takes. The supervisor kills a recorder that makes no sense. */
static void fuzz_recorder(struct cursor input)
{
	struct fuzzed_run *run = open_run();
	struct recording *r = &run->recording;

	while (input.left) {
		const enum step step = cursor_u8(&input) % STEPS;

		if (step == STEP_SHARED)
			write_shared(&run->shared, &input);
		if (step == STEP_STATE)
			r->state = cursor_u8(&input) % (RECORDING_BROKEN + 1);
		if (step == STEP_POLL) {
			inputs_poll(&run->inputs, false);
			inputs_describe(&run->inputs);
			check_lease(run);
		}
		if (step == STEP_CRASH || (step == STEP_MESSAGE && !play_recorder(r, &input))) {
			play_salvage(run, &input);
			nic_count_crash(&run->inputs.nics[0]);
			serial_port_count_crash(&run->inputs.ports[0]);
		}
	}
	close_run(run);
}

/* Salvage's one message, about a segment that holds a few bytes. */
static void fuzz_salvage_result(struct cursor input)
{
	struct fuzzed_run *run = open_run();
	scoped_free char *path = recording_path(&run->recording, FILE_SEGMENT, 0);
	scoped_fd int segment = bundle_open_file(&run->bundle, path, 0);

	must(io_write(segment, "torn", 4) == 0);
	run->recording.segments[0].count = 1;
	play_salvage(run, &input);
	close_run(run);
}

/* What a gateway left in its queue. */
static void fuzz_sent_queue(struct cursor input)
{
	struct fuzzed_run *run = open_run();
	scoped_fd int queue = gateway_open_queue(&run->bundle);

	must(io_write(queue, input.at, input.left) == 0);
	gateway_finish_files(&run->bundle);
	close_run(run);
}

/* A byte that picks what it is busy with, and one for how many answers it owes. */
static void ask_gateway(struct gateway_process *g, struct cursor *input)
{
	static const enum gateway_process_state states[] = { GATEWAY_STARTING, GATEWAY_RESTARTING,
							     GATEWAY_SERVING, GATEWAY_STOPPING };
	const uint8_t choice = cursor_u8(input);
	const unsigned int owed = cursor_u8(input) % 4;

	g->state = states[choice % ARRAY_LEN(states)];
	g->answers_owed = owed + (g->state != GATEWAY_SERVING);
	/* One that is restarted has been down, and stays so until it says that it is ready. */
	g->down_since = g->state == GATEWAY_RESTARTING ? clock_wall() : 0;
	/* No bundle rolls over before the run is armed. */
	g->previous = owed && choice & 0x80 && g->state != GATEWAY_STARTING ? g->bundle : NULL;
}

/* Only by leaving can one that is told to stop be done, and no answer can be one too many. */
static bool play_gateway(struct gateway_process *g, struct cursor *input)
{
	const unsigned int owed = g->answers_owed;
	size_t len = 1;
	scoped_free char *data = fuzz_take_message(input, &len);
	const bool taken = g->process.kind->on_message(g, data, len);

	must(g->answers_owed <= owed);
	must(gateway_process_is_busy(g) || (g->state != GATEWAY_STOPPING && !g->previous));
	return taken;
}

/* What it was asked, the counters that it shares, what it logged, and then its messages. */
static void fuzz_gateway(struct cursor input)
{
	static struct gateway_usage usage;
	struct fuzzed_run *run = open_run();
	struct loop loop;
	static const struct loaded_policy loaded;
	struct gateway_process g = { GATEWAY_DOWN,       &run->bundle,      .loop = &loop,
				     .guest_name = "vm", .loaded = &loaded, .usage = &usage };
	scoped_fd int config = fuzz_file(cursor_of("", 0));
	scoped_fd int log = bundle_open_file(&run->bundle, BUNDLE_GATEWAY_LOG, 0);

	for (size_t i = 0; i < GATEWAY_FDS; i++)
		g.fds[i] = i == GATEWAY_FD_CONFIG ? config : -1;
	/* This prepares a child, and notes a gap that is not the input's doing. */
	usage.unlogged = 0;
	must(loop_open(&loop, ERR_IGNORED) == 0);
	gateway_process_advance(&g);
	loop_close(&loop);
	must(g.process.kind);
	json_array_clear(json_object_get(run->bundle.manifest, "gaps"));
	ask_gateway(&g, &input);
	usage.unlogged = cursor_number(&input, sizeof(uint64_t));
	usage.logged = cursor_number(&input, sizeof(uint64_t));
	gateway_process_limit_log(&g, gateway_process_logged(&g), KIB);
	must(usage.log_limit >= usage.logged);

	const struct cursor lines = fuzz_take_part(&input);
	bool obeys = true;

	must(io_write(log, lines.at, lines.left) == 0);
	while (input.left && obeys)
		obeys = play_gateway(&g, &input);
	g.process.succeeded = obeys;
	g.process.kind->on_exit(&g);
	const bool fails_the_run = g.state == GATEWAY_FAILED;

	gateway_process_stop(&g);
	must(!g.previous && !gateway_process_is_busy(&g));
	if (!fails_the_run) {
		size_t len = 0;
		scoped_free char *kept =
			io_slurp_at(run->bundle.dir, BUNDLE_GATEWAY_LOG, MIB, &len);

		must(g.state == GATEWAY_STOPPED && kept && (!len || kept[len - 1] == '\n'));
		must((obeys && !usage.unlogged) ||
		     json_array_size(json_object_get(run->bundle.manifest, "gaps")));
	}
	close_run(run);
}

const struct target_entry supervisor_targets[] = {
	{ "recorder_messages", fuzz_recorder },
	{ "salvage_result", fuzz_salvage_result },
	{ "sent_queue", fuzz_sent_queue },
	{ "gateway_messages", fuzz_gateway },
	{ 0 },
};
