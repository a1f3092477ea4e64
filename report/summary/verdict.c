#include "report/summary/verdict.h"

#include <inttypes.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/end_reason.h"
#include "report/collect/gateway_log.h"
#include "report/findings/findings.h"

static const char *const level_names[] = { "suspicious", "not analysed", "needs a look",
					   "no red flags" };

/* In the order of the enum. Reports carry these. */
static const char *const code_names[] = {
	"blocked",    "forged",     "seccomp_kill", "failed",      "no_life",
	"unsealed",   "gaps",       "deadline",     "command",     "network_cut",
	"panic",      "audited",    "removed",      "counters",    "cut",
	"over_limit", "no_address", "other_lease",  "no_router",   "no_resolver",
	"undecoded",  "findings",   "held",         "certificate", "job"
};

struct reasons {
	const struct counter_audit *audit;
	json_t *list;
	struct verdict verdict;
};

const char *verdict_name(enum verdict_level level)
{
	return level_names[level];
}

printf_like(5, 6) static void add_if(bool holds, struct reasons *r, enum verdict_level level,
				     enum verdict_code code, const char *fmt, ...)
{
	char text[800];

	if (!holds)
		return;
	FORMAT_INTO(text, fmt);
	json_push(r->list, json_build("{ss ss so}", "level", level_names[level], "code",
				      code_names[code], "text", json_text(text)));
	r->verdict.level = level < r->verdict.level ? level : r->verdict.level;
	r->verdict.codes |= 1U << code;
	r->verdict.not_analysed |= level == NOT_ANALYSED;
}

static void add_suspicions(const struct report *report, struct reasons *r)
{
	const struct totals *t = &report->tables->totals;
	const uint64_t unseen = r->audit->unseen;

	add_if(t->blocked, r, SUSPICIOUS, CODE_BLOCKED,
	       "the guest sent %" PRIu64 " frame%s that the rules block", t->blocked,
	       text_plural(t->blocked));
	add_if(unseen, r, SUSPICIOUS, CODE_BLOCKED,
	       "the kernel blocked %" PRIu64 " frame%s that the capture does not show", unseen,
	       text_plural(unseen));
	add_if(t->gateway_refused, r, SUSPICIOUS, CODE_BLOCKED,
	       "the gateway refused %" PRIu64 " request%s", t->gateway_refused,
	       text_plural(t->gateway_refused));
	add_if(t->forged, r, SUSPICIOUS, CODE_FORGED,
	       "the guest sent %" PRIu64 " frame%s from an address that is not its own", t->forged,
	       text_plural(t->forged));
	add_if(t->seccomp_kills, r, SUSPICIOUS, CODE_SECCOMP_KILL,
	       "the console claims %" PRIu64 " seccomp kill%s", t->seccomp_kills,
	       text_plural(t->seccomp_kills));
}

/* A guest that is in the middle of its life may well be idle. */
static bool shows_no_life(const struct report *report)
{
	const struct totals *t = &report->tables->totals;

	return !t->frames[SIDE_GUEST] && !t->console_bytes &&
	       !manifest_follows_rollover(report->input->manifest);
}

static void add_failures(const struct report *report, struct reasons *r)
{
	const json_t *manifest = report->input->manifest;
	const bool silent = shows_no_life(report) && !frames_held_in(manifest).from_guest;

	add_if(text_equal(json_get_text(report->head, "completeness"), "failed"), r, NOT_ANALYSED,
	       CODE_FAILED, "the run failed (%s), which says nothing of the guest",
	       end_reason_words(manifest));
	add_if(silent, r, NOT_ANALYSED, CODE_NO_LIFE, "%s",
	       manifest ? "the guest sent no frame and printed nothing"
			: "the capture has no frame from the guest");
}

/* All that the guest says of itself can only make the verdict worse. */
static void add_job(const struct report *report, struct reasons *r)
{
	const json_t *job = json_object_get(report->head, "job");
	const uint64_t status = json_get_count(job, "exit_status");
	/* As a shell has it. */
	const bool never_ran = status == 126 || status == 127;

	add_if(*json_get_text(job, "trouble"), r, NOT_ANALYSED, CODE_JOB, "%s",
	       json_get_text(job, "trouble"));
	add_if(status, r, never_ran ? NOT_ANALYSED : NEEDS_A_LOOK, CODE_COMMAND,
	       "the guest says that the command %s status %" PRIu64,
	       never_ran ? "could not be run, with" : "exited with", status);
	add_if(json_get_flag(job, "command_timed_out"), r, NEEDS_A_LOOK, CODE_COMMAND,
	       "the guest says that the command was still running at its command_timeout");
}

/* A guest can flood, so that an attempt is held where it would have been recorded and blocked. */
static void add_held(const struct report *report, struct reasons *r)
{
	const uint64_t held = frames_held_in(report->input->manifest).from_guest;

	add_if(held, r, shows_no_life(report) ? NOT_ANALYSED : NEEDS_A_LOOK, CODE_HELD,
	       "the guest sent %" PRIu64
	       " frame%s that could not be recorded and reached nobody%s; "
	       "what it tried there is not known",
	       held, text_plural(held),
	       report->tables->totals.frames[SIDE_GUEST] ? "" : ", and no other");
}

static void add_faults_of_the_link(const struct report *report, struct reasons *r)
{
	static const enum verdict_code codes[LINK_FAULTS] = { [FAULT_ADDRESS] = CODE_NO_ADDRESS,
							      [FAULT_LEASE] = CODE_OTHER_LEASE,
							      [FAULT_ROUTER] = CODE_NO_ROUTER,
							      [FAULT_RESOLVER] = CODE_NO_RESOLVER };
	const bool contained = json_is_object(json_object_get(report->input->manifest, "policy"));

	for (enum link_fault fault = 0; fault < LINK_FAULTS; fault++) {
		const char *text = report->tables->link.faults[fault];
		/* With no rules to block it, a guest works with any lease. */
		const bool harmless = fault == FAULT_LEASE && !contained;

		add_if(*text, r, harmless ? NEEDS_A_LOOK : NOT_ANALYSED, codes[fault], "%s", text);
	}
}

/* These add nothing to a verdict that is suspicious already. */
static void add_doubts_of_what_passed(const struct report *report, struct reasons *r)
{
	const struct totals *t = &report->tables->totals;
	const uint64_t findings = report->findings->passed;
	/* The gateway passes on nothing that it has not read itself. */
	const uint64_t messages =
		gateway_log_exists(report->input) ? 0 : t->decode_errors[DECODE_ERROR_UNDECODED];

	if (r->verdict.level == SUSPICIOUS)
		return;
	add_if(findings, r, NEEDS_A_LOOK, CODE_FINDINGS,
	       "%" PRIu64 " finding%s about traffic that was not blocked", findings,
	       text_agreeing(findings, " is", "s are"));
	add_if(t->undecoded_passed, r, NEEDS_A_LOOK, CODE_UNDECODED,
	       "%" PRIu64 " frame%s that passed could not be decoded", t->undecoded_passed,
	       text_plural(t->undecoded_passed));
	add_if(messages, r, NEEDS_A_LOOK, CODE_UNDECODED,
	       "%" PRIu64 " DNS, TLS, QUIC or HTTP message%s could not be decoded", messages,
	       text_plural(messages));
}

static void add_doubts_of_the_run(const struct report *report, struct reasons *r)
{
	const json_t *manifest = report->input->manifest;
	const json_t *command = json_object_get(manifest, "command");
	const json_t *signal = json_object_get(command, "signal");
	const char *end = json_get_text(manifest, "end_reason");
	const size_t gaps = json_array_size(json_object_get(manifest, "gaps"));
	const json_t *policy = json_object_get(manifest, "policy");
	const uint64_t cuts = json_get_count(policy, "network_cuts");
	scoped_free char *causes = cut_causes_describe(policy);

	add_if(report->input->live, r, NEEDS_A_LOOK, CODE_UNSEALED,
	       "the run is not sealed, so this is only what has been written so far");
	add_if(gaps, r, NEEDS_A_LOOK, CODE_GAPS, "the recording has %zu gap%s", gaps,
	       text_plural(gaps));
	add_if(text_equal(end, "deadline"), r, NEEDS_A_LOOK, CODE_DEADLINE,
	       "the run was ended by its deadline");
	add_if(json_get_count(command, "exit_status"), r, NEEDS_A_LOOK, CODE_COMMAND,
	       "COMMAND exited with status %" PRIu64, json_get_count(command, "exit_status"));
	/* After any other end, the signal was ours. */
	add_if(signal && !json_is_null(signal) && text_equal(end, "command_exit"), r, NEEDS_A_LOOK,
	       CODE_COMMAND, "COMMAND was killed by a signal");
	add_if(cuts, r, NEEDS_A_LOOK, CODE_NETWORK_CUT,
	       "the guest's network was cut %" PRIu64 " time%s while it could not be recorded%s%s",
	       cuts, text_plural(cuts), causes ? ": " : "", causes ? causes : "");
	add_if(report->tables->totals.panics, r, NEEDS_A_LOOK, CODE_PANIC,
	       "the console claims a kernel panic");
}

static void add_doubts_of_the_gateway(const struct totals *t, struct reasons *r)
{
	add_if(t->gateway_audited, r, NEEDS_A_LOOK, CODE_AUDITED,
	       "the gateway let through %" PRIu64 " request%s that its lists would refuse",
	       t->gateway_audited, text_plural(t->gateway_audited));
	add_if(t->gateway_trimmed, r, NEEDS_A_LOOK, CODE_REMOVED,
	       "the gateway removed addresses in denied ranges from %" PRIu64 " DNS answer%s",
	       t->gateway_trimmed, text_plural(t->gateway_trimmed));
	add_if(t->untrusting_names, r, NEEDS_A_LOOK, CODE_CERTIFICATE,
	       "for %" PRIu64
	       " name%s the guest gave up TLS with the gateway, so what it wanted there is not "
	       "known; give it the root from 'tapwitness ca', or do not inspect what it pins",
	       t->untrusting_names, text_plural(t->untrusting_names));
	add_if(t->unverified_servers, r, NEEDS_A_LOOK, CODE_CERTIFICATE,
	       "%" PRIu64 " request%s failed since the server's certificate could not be verified",
	       t->unverified_servers, text_plural(t->unverified_servers));
}

static void add_doubts_of_the_report(const struct report *report, struct reasons *r)
{
	const uint64_t answered = report->tables->totals.answered_though_blocked;

	json_each_item(r->audit->disagreements, i, value)
		add_if(true, r, NEEDS_A_LOOK, CODE_COUNTERS,
		       "the kernel's counters disagree: for %s it dropped %" PRIu64
		       " frame%s, and the capture has %" PRIu64,
		       json_get_text(value, "counter"), json_get_count(value, "kernel"),
		       text_plural(json_get_count(value, "kernel")),
		       json_get_count(value, "report"));
	add_if(answered, r, NEEDS_A_LOOK, CODE_COUNTERS,
	       "%" PRIu64 " frame%s came back on flows that the policy blocks", answered,
	       text_plural(answered));
	add_if(r->audit->policy_unreadable, r, NEEDS_A_LOOK, CODE_CUT,
	       "not all frames could be judged: %s", r->audit->why_not);
	json_each_member(r->audit->over_limits, key, value)
		add_if(true, r, NEEDS_A_LOOK, CODE_OVER_LIMIT, "%lld %s dropped for %s",
		       json_integer_value(value),
		       text_agreeing((uint64_t)json_integer_value(value),
				     "frame that is listed as allowed was",
				     "frames that are listed as allowed were"),
		       key);
	json_each_item(json_object_get(report->head, "cut"), i, value)
		add_if(!text_equal(json_get_text(value, "what"), "timeline"), r, NEEDS_A_LOOK,
		       CODE_CUT, "%s", json_get_text(value, "text"));
}

struct verdict verdict_decide(struct report *report, const struct counter_audit *audit)
{
	struct reasons r = { audit, json_build("[]"), { NO_RED_FLAGS } };

	add_suspicions(report, &r);
	add_job(report, &r);
	add_failures(report, &r);
	add_held(report, &r);
	add_faults_of_the_link(report, &r);
	add_doubts_of_what_passed(report, &r);
	add_doubts_of_the_run(report, &r);
	add_doubts_of_the_gateway(&report->tables->totals, &r);
	add_doubts_of_the_report(report, &r);
	json_merge(report->head, json_build("{ss so ss}", "verdict", level_names[r.verdict.level],
					    "reasons", r.list, "caution",
					    "No verdict proves a guest safe: it may have held "
					    "back, or hidden inside what was allowed."));
	return r.verdict;
}
