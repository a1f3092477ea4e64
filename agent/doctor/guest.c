#include "agent/doctor/guest.h"

#include <errno.h>

#include "agent/doctor/tables.h"
#include "agent/host/run_lock.h"
#include "agent/supervisor/capture_mode.h"
#include "agent/supervisor/client.h"
#include "agent/supervisor/disk_share.h"
#include "agent/supervisor/gateway_check.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/host_prefixes.h"
#include "firewall/policy/advice.h"
#include "firewall/policy/in_force.h"

#define ANSWER_TIMEOUT (3 * SECOND)

static void check_channels(struct doctor *d, const struct guest_description *guest)
{
	for (size_t i = 0; i < guest->channel_count; i++) {
		const char *kind = guest->channels[i].kind;
		const bool carries_data = text_equal(kind, "vsock") ||
					  text_starts(kind, "shared_") ||
					  text_equal(kind, CHANNEL_NIC_WITHOUT_TAP);
		scoped_free char *words = text_from_code(kind);

		doctor_say(d, carries_data ? LEVEL_PROBLEM : LEVEL_NOTE, "channels",
			   "remove it, unless you accept a way out that is not recorded",
			   "%s (%s) avoids the tap", words, guest->channels[i].device);
	}
}

/* A state folder that is not there, or cannot be read, is left to the host's checks. */
static void check_share(struct doctor *d, const struct spec *spec)
{
	struct disk_share share;
	struct err e;

	if (disk_share_open(&share, d->spool, spec, &e) < 0 && !e.code)
		doctor_say(d, LEVEL_PROBLEM, "space", "until then it cannot start, or be recorded",
			   "%s", e.text);
	disk_share_close(&share);
}

/* NULL if there is no live run, or it does not answer. */
static json_t *ask_run(struct doctor *d, const char *name)
{
	struct err e;

	if (!name_is_valid(name) || !run_lock_is_live(d->spool, name))
		return NULL;

	json_t *run = client_status(d->spool, name, ANSWER_TIMEOUT, &e);

	if (!run && e.code != ESRCH)
		doctor_say(d, e.code == ETIMEDOUT ? LEVEL_PROBLEM : LEVEL_UNKNOWN, "supervisor",
			   "see 'tapwitness status' as root, and whether its process is stopped",
			   "%s", e.text);
	return run;
}

static void check_in_force(struct doctor *d, const json_t *run, const struct policy_source *wanted)
{
	const json_t *record = json_object_get(run, "policy");
	scoped_policy_source struct policy_source source = { 0 };
	struct err e;

	if (!json_is_object(record))
		doctor_say(d, LEVEL_PROBLEM, "enforced", "stop the run and start it again",
			   "its section has a policy, but its live run only observes");
	else if (in_force_read(&source, d->spool, run, &e) < 0)
		doctor_say(d, LEVEL_UNKNOWN, "enforced", "run this as root", "%s", e.text);
	else if (source.len != wanted->len || memcmp(source.text, wanted->text, source.len) != 0)
		doctor_say(d, LEVEL_PROBLEM, "enforced",
			   "load the section's with 'tapwitness reload NAME --policy FILE'",
			   "its live run enforces what it read from %s, which is not what %s holds",
			   json_get_text(record, "path"), wanted->path);
}

static void say_capture(struct doctor *d, bool in_line, const char *reason)
{
	if (in_line)
		doctor_say(d, LEVEL_OK, "capture", NULL, "in line: %s", reason);
	else
		doctor_say(d, LEVEL_NOTE, "capture",
			   "with a policy and capture = auto, nothing passes unrecorded where the "
			   "host allows it",
			   "passive, so a flood or a crash can leave a gap: %s", reason);
}

/* A live run says what it does. For any other, the host's trial tells what it would do. */
static void check_capture(struct doctor *d, const struct spec *spec, const json_t *run)
{
	const struct err *refusal = &d->inline_refusal;
	struct err e;

	if (capture_mode_check(spec, &e) < 0)
		doctor_say(d, LEVEL_PROBLEM, "capture", "until then it cannot start", "%s", e.text);
	else if (*json_get_text(run, "capture"))
		say_capture(d, text_equal(json_get_text(run, "capture"), "inline"),
			    json_get_text(run, "capture_reason"));
	else if (!capture_mode_wants_inline(spec) || !refusal->text[0])
		say_capture(d, capture_mode_wants_inline(spec), capture_mode_reason(spec));
	else if (refusal->status == STATUS_LATER)
		doctor_say(d, LEVEL_UNKNOWN, "capture", "run this as root", "%s", refusal->text);
	else if (spec->capture == CAPTURE_INLINE)
		doctor_say(d, LEVEL_PROBLEM, "capture",
			   "until then it cannot start; or use capture = auto",
			   "it has capture = inline, but %s", refusal->text);
	else
		say_capture(d, false, refusal->text);
}

void doctor_check_spec(struct doctor *d, const struct spec *spec, const struct guest_claims *claims)
{
	scoped_policy_source struct policy_source source = { 0 };
	scoped_policy struct policy policy = { 0 };
	scoped_prefixes struct prefixes host = { 0 };
	scoped_json json_t *run = ask_run(d, spec->name);
	struct err e;

	check_channels(d, &spec->guest);
	check_share(d, spec);
	check_capture(d, spec, run);
	if (!spec->policy) {
		doctor_say(d, LEVEL_NOTE, "policy", "give its section a policy",
			   "it is only observed, not contained");
		return;
	}
	if (policy_load_file(&policy, &source, spec->policy, &e) < 0 ||
	    host_prefixes(&host, &e) < 0) {
		doctor_say(d, LEVEL_PROBLEM, "policy",
			   "mend it; 'tapwitness policy check' tries it", "%s", e.text);
		return;
	}

	scoped_json json_t *advice = advice_on(&policy);

	doctor_say(d, LEVEL_OK, "policy", NULL, "%s, from %s", policy_mode_name(policy.mode),
		   spec->policy);
	if (run)
		check_in_force(d, run, &source);
	if (policy_has_gateway(&policy) && (gateway_check_files(&policy, &e) < 0 ||
					    (!spec->netns && gateway_check(&policy, spec, &e) < 0)))
		doctor_say(d, LEVEL_PROBLEM, "gateway", "until then the guest cannot start", "%s",
			   e.text);
	json_each_item(advice, i, warning) {
		if (!json_object_get(warning, "missing"))
			doctor_say(d, LEVEL_NOTE, "policy", "see 'tapwitness policy check'", "%s",
				   json_get_text(warning, "warning"));
	}
	doctor_check_needs(d, &policy, spec, claims);
	for (size_t i = 0; i < spec->nic_count; i++) {
		if (!nic_spec_has_ip(&spec->nics[i]) || !spec->nics[i].has_mac)
			doctor_say(d, LEVEL_NOTE, "address",
				   "give its section an ip, or the interface mac= and ip=",
				   "forgery is not checked on %s", spec->nics[i].name);
	}
	if (spec->nic_count && !spec->netns)
		doctor_check_tables(d, &policy, &spec->nics[0], &host);
}
