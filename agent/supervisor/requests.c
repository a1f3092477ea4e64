#include "agent/supervisor/requests.h"

#include <errno.h>
#include <unistd.h>

#include "agent/host/saved_spec.h"
#include "agent/supervisor/job_requests.h"
#include "agent/supervisor/priority.h"
#include "agent/supervisor/rollover.h"
#include "core/clock.h"
#include "core/config/ini.h"
#include "core/json.h"
#include "core/label.h"
#include "core/mem.h"
#include "core/text.h"

#define INPUT_MAX 4096

static int ping(struct run *run, struct control_request *request, struct err *e)
{
	(void)run, (void)request, (void)e;
	return 0;
}

static int stop(struct run *run, struct control_request *request, struct err *e)
{
	(void)e;
	run_end(run, END_STOP);
	request->answer_later = true;
	return 0;
}

static const char *state_of(const struct run *run)
{
	if (run->end)
		return "ending";
	if (run->spec->guest.paused_for_backup || !inputs_arrived(&run->inputs))
		return "armed";
	return "recording";
}

static int status(struct run *run, struct control_request *request, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);

	inputs_poll(&run->inputs, false);
	run_describe(run);
	scoped_json json_t *all = mem_must(json_copy(run->bundle.manifest));

	json_merge(all, json_build("{ss so si si si}", "state", state_of(run), "path",
				   json_text(run->bundle.path), "pid", (int)getpid(),
				   "recorder_pid", (int)run->recording.recorder.pid,
				   "recorder_restarts", (int)run->recording.restarts));
	scoped_free char *text = json_line(all);

	request->reply_fd = io_memory_file(text, strlen(text));
	return request->reply_fd < 0 ? err_set(e, errno, "cannot hand over the status") : 0;
}

/* A hook's phase has repeated. The run is kept if its guest runs, or is still the one awaited. */
static int rearm(struct run *run, struct control_request *request, struct err *e)
{
	struct guest_description *guest = &run->spec->guest;
	const json_t *caller = json_object_get(request->body, "caller");

	(void)e;
	inputs_read_links(&run->inputs);
	const bool same =
		guest->fingerprint &&
		text_equal(guest->fingerprint, json_get_text(request->body, "fingerprint"));
	const bool running =
		inputs_arrived(&run->inputs) && inputs_gone_since(&run->inputs) == NEVER;
	const bool awaited = same && inputs_awaiting(&run->inputs);

	json_put(request->reply, "kept",
		 json_boolean(!run->end &&
			      (awaited || (running && (same || guest_is_guarded(guest))))));
	if (awaited) {
		guest->caller_pid = json_get_count(caller, "pid");
		guest->caller_start = json_get_count(caller, "start");
		run->armed_at = run->timeout_from = clock_steady();
	}
	return 0;
}

static int add_serial(struct run *run, struct control_request *request, struct err *e)
{
	const char *path = json_get_text(request->body, "path");

	if (run->end || names_has(&run->spec->serials, path))
		return 0;
	if (spec_set(run->spec, spec_find("serial"), path, "/", e) < 0 ||
	    inputs_add_port(&run->inputs, path, true, e) < 0)
		return -1;
	return run->spec->saved_as ? saved_spec_write(run->spool, run->spec, e) : 0;
}

static int add_nic(struct run *run, struct control_request *request, struct err *e)
{
	return hotplug_announce(&run->hotplug, json_get_text(request->body, "interface"), e);
}

/* All or none, and on disk before the caller hears that it is done. */
static int label(struct run *run, struct control_request *request, struct err *e)
{
	const json_t *assignments = json_object_get(request->body, "labels");
	scoped_json json_t *before = json_incref(run->spec->labels);
	json_t *after = labels_with(before, assignments, e);

	if (!after)
		return -1;
	spec_replace_labels(run->spec, after);
	if (run_save(run, e) < 0) {
		spec_replace_labels(run->spec, json_incref(before));
		return -1;
	}
	run_save_spec(run);
	bundle_event(&run->bundle, "labelled",
		     json_build("{so}", "labels", json_deep_copy(assignments)));
	return 0;
}

static int attach(struct run *run, struct control_request *request, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	size_t len;
	scoped_free char *data = io_slurp(request->fd, BUNDLE_ATTACHMENT_MAX, &len);

	if (!data)
		return err_set(e, errno, "cannot read the attachment");
	const struct attachment file = {
		json_get_text(request->body, "name"),
		json_string_value(json_object_get(request->body, "source")), data, len
	};

	if (disk_share_check_floor(&run->disk, len, e) < 0 ||
	    bundle_attach(&run->bundle, &file, json_get_text(request->body, "kind"), e) < 0)
		return -1;
	return run_save(run, e);
}

/* The descriptor holds a line of JSON with the resolved names, and then the policy's bytes. */
static int swap_policy(struct run *run, struct control_request *request, struct err *e)
{
	WITH_PRIORITY(PRIORITY_ORDINARY);
	size_t len;
	scoped_free char *data = io_slurp(request->fd, 4 * INI_FILE_MAX, &len);
	const char *text = data ? strchr(data, '\n') : NULL;

	if (!text++)
		return err_set(e, errno, "cannot read the policy");
	const size_t head = (size_t)(text - data);
	scoped_policy_source struct policy_source source = {
		.path = text_copy(json_get_text(request->body, "path")),
		.text = memcpy(mem_zeroed(len - head, 1), text, len - head),
		.len = len - head,
		.resolved = json_loadb(data, head, 0, NULL),
		.lists = json_build("{}"),
	};

	if (!json_is_object(source.resolved))
		return err_set(e, EBADMSG, "cannot read the policy");
	if (run->end)
		return err_set(e, 0, "the run is ending");
	if (containment_reload(&run->containment, &source, e) < 0)
		return -1;
	run->bundle.changed = true;
	json_push(run->spec->applied,
		  json_build("{ss ss ss}", "key", "policy", "value",
			     json_get_text(request->body, "path"), "base", "/"));
	run_save_spec(run);
	return 0;
}

/* The caller hears once the gateway goes by the new policy too, or has been killed. */
static int reload(struct run *run, struct control_request *request, struct err *e)
{
	if (!request->resumed && swap_policy(run, request, e) < 0)
		return -1;
	request->answer_later = gateway_process_is_busy(&run->containment.gateway);
	return request->answer_later ? 0 : containment_check_flows(&run->containment, e);
}

static struct serial_port *requested_port(struct run *run, const struct control_request *request,
					  struct err *e)
{
	const uint64_t index = json_get_count(request->body, "port");

	if (index < run->inputs.port_count)
		return &run->inputs.ports[index];
	err_usage(e, "%s has no serial port %u; a run records only those given with --serial",
		  run->spec->name, (unsigned int)index);
	return NULL;
}

static int view(struct run *run, struct control_request *request, struct err *e)
{
	const struct serial_port *port = requested_port(run, request, e);

	if (!port)
		return -1;
	if (run->recording.state >= RECORDING_FINISHING || run->recording.salvaging) {
		request->answer_later = true;
		return 0;
	}
	json_put(request->reply, "recorder", json_count(run->recording.restarts + 1));
	request->reply_fd = recording_view(&run->recording, port->index,
					   json_get_flag(request->body, "backlog"), e);
	return request->reply_fd < 0 ? -1 : 0;
}

static int input(struct run *run, struct control_request *request, struct err *e)
{
	struct serial_port *port = requested_port(run, request, e);
	size_t len;

	if (!port)
		return -1;
	scoped_free char *bytes = io_slurp(request->fd, INPUT_MAX, &len);

	return bytes ? serial_port_type(port, bytes, len, e)
		     : err_set(e, errno, "cannot read the input");
}

int requests_handle(void *context, struct control_request *request, struct err *e)
{
	static const struct {
		const char *op;
		int (*handle)(struct run *, struct control_request *, struct err *);
	} handlers[] = { { "ping", ping },
			 { "stop", stop },
			 { "status", status },
			 { "label", label },
			 { "attach", attach },
			 { "rollover", rollover_serve },
			 { "job_file", job_request_file },
			 { "job_end", job_request_end },
			 { "rearm", rearm },
			 { "add_serial", add_serial },
			 { "add_nic", add_nic },
			 { "reload", reload },
			 { "view", view },
			 { "input", input } };
	const char *op = json_get_text(request->body, "op");

	for (size_t i = 0; i < ARRAY_LEN(handlers); i++) {
		if (text_equal(handlers[i].op, op))
			return handlers[i].handle(context, request, e);
	}
	return err_set(
		e, 0,
		"this run's supervisor does not know the request '%s'; it may be an older version",
		op);
}
