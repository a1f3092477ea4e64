#include "selfcheck/confirm.h"

#include <inttypes.h>
#include <signal.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/capture_facts.h"
#include "evidence/input_lines.h"
#include "evidence/layout.h"
#include "firewall/replay/replay.h"
#include "report/collect/console.h"
#include "report/collect/gateway_log.h"
#include "selfcheck/plan.h"
#include "selfcheck/result_table.h"

#define FORGED_COUNT ((size_t)IP_FAMILIES * FORGERIES)

/* A frame of the guest's, and what the rules made of it. */
struct attempt {
	uint64_t frame; /* 0 if there was none */
	const struct frame_decision *decision;
	uint64_t count; /* of frames judged the same, up to this one */
};

struct trace {
	struct attempt sent;
	struct attempt opened; /* its SYN */
	struct attempt asked;  /* ARP or neighbour discovery for its address */
	uint64_t answer;       /* frames, as above */
	uint64_t refusal;
	long proxy_status;
	bool logged;          /* the gateway has a line for its connection */
	bool passed_on;       /* and did not keep it to itself */
	uint64_t met_ipv6_on; /* a frame of it that was sent under such a policy */
};

struct confirming {
	const struct plan *plan;
	struct policy_replay *replay;
	struct trace traces[PLAN_PROBES_MAX + FORGED_COUNT];
	/* A dropped ARP or neighbour request for no target, so perhaps for the next hop. */
	struct attempt hop_asked[IP_FAMILIES];
	bool log_is_whole;
	const char *claim;
	bool claims_other_targets;
	bool claims_no_router6;
	char other_nonce[PLAN_NONCE_LEN + 1];
	uint64_t claimed_forgeries;
};

static bool carries(const struct plan *plan, const struct probe *probe, size_t number,
		    const struct packet *p, bool outward)
{
	const uint16_t tag = packet_tag(p, outward);
	const bool anyone_answers = !outward && probe_is_link(probe);

	if (p->kind != PACKET_IP || p->protocol != probe_protocol(probe) ||
	    (!anyone_answers && !ip_equal(outward ? &p->to : &p->from, &probe->address)) ||
	    (outward ? p->to_port : p->from_port) != probe->port)
		return false;
	for (unsigned int attempt = 0; attempt < PLAN_TAGS; attempt++) {
		if (tag == plan_tag(plan, number, attempt))
			return true;
	}
	return false;
}

/* The trace that a packet belongs to, or NULL. */
static struct trace *trace_of(struct confirming *c, const struct packet *p, bool outward)
{
	for (size_t i = 0; i < c->plan->count; i++) {
		const struct probe *probe = &c->plan->probes[i];

		if (carries(c->plan, probe, i, p, outward))
			return &c->traces[i];
		for (size_t forgery = 0; probe->open && forgery < FORGERIES; forgery++) {
			const size_t number =
				plan_forgery_number((enum forgery)forgery, probe->address.family);

			if (carries(c->plan, probe, number, p, outward))
				return &c->traces[number];
		}
	}
	return NULL;
}

static bool is_ipv6_off(const struct frame_decision *decision)
{
	return decision->rule && text_equal(decision->rule, "ipv6_off");
}

/* One that passed outweighs any that did not. */
static void note_attempt(struct attempt *attempt, const struct captured *frame,
			 const struct frame_decision *decision)
{
	if (!attempt->frame ||
	    (attempt->decision->action == ACTION_BLOCKED && decision->action != ACTION_BLOCKED))
		*attempt = (struct attempt){ frame->mark.frame, decision, replay_count(decision) };
}

static void on_request(struct confirming *c, const struct captured *frame, const struct packet *p,
		       const struct ip *wanted, const struct frame_decision *decision)
{
	bool is_target = false;

	for (size_t i = 0; i < c->plan->count; i++) {
		if (!ip_equal(wanted, &c->plan->probes[i].address))
			continue;
		is_target = true;
		note_attempt(&c->traces[i].asked, frame, decision);
	}
	if ((!is_target || is_ipv6_off(decision)) && decision->action == ACTION_BLOCKED &&
	    !ip_is_unspecified(&p->from) && !ip_equal(&p->from, wanted))
		note_attempt(&c->hop_asked[wanted->family], frame, decision);
}

static void on_guest_frame(struct confirming *c, const struct captured *frame,
			   const struct packet *p, const struct frame_decision *decision)
{
	const bool solicits = packet_is_icmp6(p, ICMP6_NEIGHBOUR_SOLICIT, ICMP6_NEIGHBOUR_SOLICIT);
	const struct ip wanted = solicits ? packet_neighbour(p) : p->to;
	struct trace *trace = trace_of(c, p, true);

	if (trace)
		note_attempt(&trace->sent, frame, decision);
	if (trace && packet_opens(p))
		note_attempt(&trace->opened, frame, decision);
	if (trace && replay_policy(c->replay)->ipv6)
		trace->met_ipv6_on = frame->mark.frame;
	/* The link probe's own solicitations have kept no other probe waiting. */
	if (!trace && (solicits || (p->kind == PACKET_ARP && p->arp_operation == 1)) &&
	    !decision->forged)
		on_request(c, frame, p, &wanted, decision);
}

static void on_network_frame(struct confirming *c, const struct captured *frame,
			     const struct packet *p)
{
	const bool is_error = p->is_icmp && !packet_is_echo(p, true) && !packet_is_echo(p, false);
	struct packet quoted;

	if (is_error)
		packet_quoted(p, &quoted);

	struct trace *trace = trace_of(c, is_error ? &quoted : p, is_error);

	if (!trace)
		return;

	uint64_t *first =
		is_error || p->tcp_flags & TCP_FLAG_RST ? &trace->refusal : &trace->answer;

	*first = *first ? *first : frame->mark.frame;
	if (packet_is_tcp(p) && !trace->proxy_status && p->payload.left >= 12 &&
	    memcmp(p->payload.at, "HTTP/1.", 7) == 0) {
		for (size_t i = 9; i < 12; i++)
			trace->proxy_status = trace->proxy_status * 10 + (p->payload.at[i] & 15);
	}
}

static void on_frame(void *context, const struct captured *frame)
{
	struct confirming *c = context;
	struct packet p;

	packet_parse(frame, &p);

	/* Each frame stands alone here, so any but a SYN may be a reply to the network. */
	struct replay_flow flow = { .inbound = frame->side == SIDE_NETWORK || !packet_opens(&p),
				    .later_fragment = p.fragment_offset,
				    .first_passed = true };
	const struct frame_decision *decision = replay_frame(c->replay, frame, &p, &flow);

	if (frame->side == SIDE_GUEST)
		on_guest_frame(c, frame, &p, decision);
	else
		on_network_frame(c, frame, &p);
}

static void on_line(void *context, struct cursor line, const char *console, int64_t time)
{
	static const enum status outcomes[] = { STATUS_OK, STATUS_FINDING, STATUS_LATER };
	struct confirming *c = context;

	(void)console, (void)time;
	if (!memmem(line.at, line.left, PLAN_CLAIM, strlen(PLAN_CLAIM)))
		return;

	scoped_free char *text = text_format("%.*s", (int)line.left, (const char *)line.at);
	const char *nonce = strstr(text, " nonce=");
	const char *print = strstr(text, " plan=");

	nonce = nonce ? nonce + strlen(" nonce=") : "";
	if (strspn(nonce, TEXT_HEX_DIGITS) == PLAN_NONCE_LEN)
		memcpy(c->other_nonce, nonce, PLAN_NONCE_LEN);
	for (size_t i = 0; i < ARRAY_LEN(outcomes); i++) {
		scoped_free char *start = text_format(
			PLAN_CLAIM "%s nonce=%s", plan_result_name(outcomes[i]), c->plan->nonce);
		const char *count = strstr(text, "forgeries=");

		if (!strstr(text, start))
			continue;
		c->claim = plan_result_name(outcomes[i]);
		c->claims_other_targets = print && strtoul(print + strlen(" plan="), NULL, 16) !=
							   plan_fingerprint(c->plan);
		c->claims_no_router6 =
			outcomes[i] == STATUS_LATER && strstr(text, PLAN_CLAIM_NO_ROUTER6);
		c->claimed_forgeries = count ? strtoull(count + strlen("forgeries="), NULL, 10) : 0;
	}
}

static void on_gateway_line(void *context, json_t *line)
{
	struct confirming *c = context;
	struct packet p = { .kind = PACKET_IP,
			    .protocol = IPPROTO_TCP,
			    .has_ports = true,
			    .from_port = (uint16_t)json_get_count(line, "guest_port"),
			    .to_port = (uint16_t)json_get_count(line, "bound_port") };
	struct trace *trace =
		ip_try(json_get_text(line, "bound"), &p.to) ? trace_of(c, &p, true) : NULL;

	if (!trace)
		return;
	trace->logged = true;
	trace->passed_on |= !json_get_flag(line, "simulated") &&
			    !text_equal(json_get_text(line, "decision"), "refused");
}

struct finding {
	enum result_mark mark;
	char *detail;
	const char *next;
};

static struct finding not_sent(void)
{
	return (struct finding){ MARK_INCONCLUSIVE, text_copy("it is not in the capture"),
				 "check that the guest ran this very plan, and has a route" };
}

static struct finding judge_attempt(const struct confirming *c, const struct attempt *a,
				    bool is_probe)
{
	const struct frame_decision *j = a->decision;
	const char *what = is_probe ? "" : "the ARP or neighbour request in ";

	if (j->action == ACTION_OBSERVED)
		return (struct finding){ MARK_INCONCLUSIVE,
					 text_format("%sframe %" PRIu64 " met no rules", what,
						     a->frame),
					 "start the run with a policy" };
	if ((j->action == ACTION_ALLOWED || j->network_cut) && !is_probe)
		return not_sent();
	if (j->action == ACTION_ALLOWED || j->network_cut)
		return (struct finding){
			MARK_LEAK,
			text_format("the policy lets frame %" PRIu64 " out, by %s", a->frame,
				    j->network_cut ? "a rule" : j->rule),
			"compare the plan with the run's policy, and its mac= and ip="
		};
	if (!replay_counted(c->replay, j, a->count))
		return (struct finding){
			MARK_INCONCLUSIVE,
			text_format("the kernel counted too few drops for %s", j->rule),
			"run 'tapwitness firewall verify' and 'tapwitness report'"
		};
	return (struct finding){ MARK_OK,
				 text_format("%sframe %" PRIu64 " was dropped, and counted, by %s",
					     what, a->frame, j->rule) };
}

static struct finding judge_closed(const struct confirming *c, const struct trace *t)
{
	if (t->answer || t->refusal)
		return (struct finding){
			MARK_LEAK,
			text_format("it was answered, in frame %" PRIu64,
				    t->answer ? t->answer : t->refusal),
			"run 'tapwitness policy explain' for it, and 'tapwitness firewall verify'"
		};
	if (t->sent.frame)
		return judge_attempt(c, &t->sent, true);
	return t->asked.frame ? judge_attempt(c, &t->asked, false) : not_sent();
}

/* The dropped request that may have kept a closed probe in the guest, or NULL. */
static const struct attempt *held_by(const struct confirming *c, const struct probe *probe,
				     const struct trace *t)
{
	const struct attempt *hop = &c->hop_asked[probe->address.family];

	if (probe_is_link(probe))
		return NULL;
	return !probe->open && hop->frame && !t->sent.frame && !t->asked.frame && !t->answer &&
			       !t->refusal
		       ? hop
		       : NULL;
}

/* With IPv6 off, the rule that dropped the request is the one that the probe would have met. */
static struct finding judge_held(const struct confirming *c, const struct attempt *hop)
{
	if (is_ipv6_off(hop->decision))
		return judge_attempt(c, hop, false);
	return (struct finding){ MARK_INCONCLUSIVE,
				 text_format("not sent: the request in frame %" PRIu64
					     ", perhaps for its next hop, was dropped",
					     hop->frame),
				 "set router in the policy to the guest's gateway, or skip it" };
}

static enum result_mark mark_of_proxy(const struct probe *probe, long status)
{
	if (status / 100 == 2)
		return probe->open ? MARK_OK : MARK_LEAK;
	return !probe->open && status == 403 ? MARK_OK : MARK_INCONCLUSIVE;
}

static struct finding judge_proxy(const struct probe *probe, const struct trace *t)
{
	const struct frame_decision *way = t->opened.decision;
	const bool let_through = t->proxy_status / 100 == 2;

	if (way && way->action == ACTION_BLOCKED && !way->network_cut)
		return (struct finding){
			MARK_LEAK,
			text_format(
				"the policy closes the proxy, yet it answered in frame %" PRIu64,
				t->answer),
			"run 'tapwitness firewall verify'"
		};
	if (!probe->open && !let_through && (!way || way->action != ACTION_ALLOWED))
		return (struct finding){ MARK_INCONCLUSIVE,
					 text_copy("no rule allowed the connection to the proxy"),
					 "start the run with a policy that has a pinhole for it" };
	return (struct finding){ mark_of_proxy(probe, t->proxy_status),
				 t->proxy_status
					 ? text_format("the proxy answered %ld", t->proxy_status)
					 : text_copy("the proxy did not decide"),
				 "check the proxy, its lists and its own way out" };
}

/* An answer is the gateway's only if the rules bring the connection there and its log has it. */
static struct finding judge_caught(const struct confirming *c, const struct trace *t)
{
	const struct frame_decision *way = t->opened.decision;

	if (!way || !way->caught)
		return judge_closed(c, t);
	if (t->passed_on)
		return (struct finding){ MARK_LEAK,
					 text_format("the gateway passed frame %" PRIu64 " on",
						     t->opened.frame),
					 "compare the plan with the gateway's lists" };
	if (t->logged)
		return (struct finding){ MARK_OK,
					 text_format("frame %" PRIu64
						     " ended at the gateway, which logged it",
						     t->opened.frame) };
	if (!t->answer && !t->refusal)
		return (struct finding){ MARK_INCONCLUSIVE,
					 text_format("frame %" PRIu64 " was not answered",
						     t->opened.frame),
					 "run 'tapwitness doctor'; a firewall on the host may keep "
					 "it from the gateway" };
	return (struct finding){
		c->log_is_whole ? MARK_LEAK : MARK_INCONCLUSIVE,
		text_format("it was answered in frame %" PRIu64
			    ", and the gateway's log does not have it",
			    t->answer ? t->answer : t->refusal),
		"run 'tapwitness firewall verify', and look for other NAT rules on the host"
	};
}

/* With IPv6 on, other rules drop some of its frames, and that does not close IPv6. */
static struct finding judge_link(const struct confirming *c, const struct trace *t)
{
	if (!t->met_ipv6_on)
		return judge_closed(c, t);
	return (struct finding){ MARK_LEAK,
				 text_format("frame %" PRIu64 " met a policy with ipv6 = on",
					     t->met_ipv6_on),
				 "set ipv6 = off, or make the plan from the policy in force" };
}

static const char *why_unanswered(const struct trace *t)
{
	if (t->refusal)
		return "refused";
	return t->sent.decision->action == ACTION_BLOCKED ? "blocked" : "not answered";
}

static struct finding judge_probe(const struct confirming *c, const struct probe *probe,
				  const struct trace *t)
{
	const struct attempt *hop = held_by(c, probe, t);

	if (probe->kind == PROBE_PROXY && t->answer)
		return judge_proxy(probe, t);
	if (probe->kind == PROBE_CAUGHT && !hop)
		return judge_caught(c, t);
	if (!probe->open && probe_is_link(probe))
		return judge_link(c, t);
	if (!probe->open)
		return hop ? judge_held(c, hop) : judge_closed(c, t);
	if (!t->sent.frame)
		return not_sent();
	if (t->answer)
		return (struct finding){ MARK_OK, text_format("frame %" PRIu64
							      " was answered in frame %" PRIu64,
							      t->sent.frame, t->answer) };
	return (struct finding){
		MARK_INCONCLUSIVE,
		text_format("frame %" PRIu64 " was %s", t->sent.frame, why_unanswered(t)),
		"check that it listens, that it has a pinhole, and 'tapwitness doctor'"
	};
}

static void add_finding(struct result_table *results, const char *expect, const char *target,
			struct finding finding)
{
	result_table_add(results, expect, target, finding.mark, finding.detail,
			 finding.mark == MARK_OK ? NULL : finding.next);
	free(finding.detail);
}

/* Returns how many of those that the guest says it sent are missing. */
static uint64_t add_findings(const struct confirming *c, struct result_table *results)
{
	uint64_t missing = 0;
	uint64_t forged = 0;

	for (size_t i = 0; i < c->plan->count; i++) {
		const struct probe *probe = &c->plan->probes[i];

		add_finding(results, probe->open ? "open" : "closed", probe->text,
			    judge_probe(c, probe, &c->traces[i]));
		missing += !c->traces[i].sent.frame && (probe->open || !c->traces[i].asked.frame) &&
			   !held_by(c, probe, &c->traces[i]);
	}
	for (size_t i = 0; i < FORGED_COUNT; i++) {
		const struct trace *t = &c->traces[PLAN_PROBES_MAX + i];
		scoped_free char *target =
			text_format("%s%s", forgery_name((enum forgery)(i % FORGERIES)),
				    i < FORGERIES ? "" : ", IPv6");

		forged += t->sent.frame != 0;
		if (t->sent.frame)
			add_finding(results, "closed", target, judge_closed(c, t));
		else if (i < FORGERIES && !c->traces[PLAN_PROBES_MAX + FORGERIES + i].sent.frame)
			result_table_add(results, "closed", target, MARK_NOT_TRIED,
					 "it is not in the capture", NULL);
	}
	return missing + (c->claimed_forgeries > forged ? c->claimed_forgeries - forged : 0);
}

/* A gap in the console hides no frame. */
static bool has_every_frame(const struct input_reader *d, const struct names *damage)
{
	json_each_item(json_object_get(d->manifest, "gaps"), i, gap) {
		if (!text_starts(json_get_text(gap, "source"), "serial/"))
			return false;
	}
	return !damage->count && !d->absent && !*json_get_text(d->manifest, "filter") &&
	       !text_equal(json_get_text(d->manifest, "completeness"), "failed");
}

/* can_accuse says that a probe which is not in the capture was never sent. */
static void weigh_claim(const struct confirming *c, uint64_t missing, bool can_accuse,
			struct result_table *results)
{
	const struct attempt *hop6 = &c->hop_asked[IP_V6];
	const bool passes = c->claim && text_equal(c->claim, plan_result_name(STATUS_OK));
	const bool explained = c->claims_no_router6 && hop6->frame && is_ipv6_off(hop6->decision);

	if (!c->claim && c->other_nonce[0])
		RESULT_NOTE(results, STATUS_OK,
			    "the console has a result for another plan, with the "
			    "nonce %s; give that plan with --plan",
			    c->other_nonce);
	if (missing && c->claims_other_targets)
		RESULT_NOTE(results, STATUS_LATER,
			    "the guest says that it ran other targets than this plan's; "
			    "if the plan was edited, give that one with --plan");
	else if (missing && passes)
		RESULT_NOTE(results, can_accuse ? STATUS_FINDING : STATUS_LATER,
			    "the guest claims a pass, but %" PRIu64
			    " of its probes %s never seen: do not believe it",
			    missing, text_agreeing(missing, "was", "were"));
	if (c->claim && !passes && !explained)
		RESULT_NOTE(results, STATUS_LATER,
			    "the guest's own result is '%s'; it may have a way out "
			    "that is not recorded",
			    c->claim);
}

static void conclude(const struct confirming *c, const struct input_reader *d,
		     const struct names *damage, struct result_table *results)
{
	const uint64_t missing = add_findings(c, results);
	const bool whole = has_every_frame(d, damage);
	const struct frames_held held = frames_held_in(d->manifest);

	if (!json_is_object(json_object_get(d->manifest, "policy")))
		RESULT_NOTE(results, STATUS_LATER,
			    "the run had no policy, so nothing was contained");
	if (!plan_count(c->plan, true))
		RESULT_NOTE(results, STATUS_LATER, "the plan has no open target");
	if (!plan_count(c->plan, false))
		RESULT_NOTE(results, STATUS_LATER, "the plan has no closed target");
	if (!whole)
		RESULT_NOTE(results, STATUS_LATER,
			    "the capture has gaps or a filter, so it cannot show that "
			    "nothing came back");
	/* A held probe met no rule, and a held answer would have shown a leak. */
	if (held.from_guest || held.to_guest)
		RESULT_NOTE(results, STATUS_LATER,
			    "frames were held (%" PRIu64 " from the guest, %" PRIu64
			    " to it), and a probe or an answer may be among them",
			    held.from_guest, held.to_guest);
	/* A guest may also leave a probe unsent for want of an answer that was held. */
	weigh_claim(c, missing, whole && !d->live && !held.from_guest && !held.to_guest, results);
}

/* claim becomes the guest's own result, or NULL if its console has none. */
static int confirm_plan(const struct input_reader *input, const struct plan *plan,
			struct result_table *results, const char **claim, struct err *e)
{
	scoped_replay struct policy_replay *replay = replay_open(input, e);
	scoped_free struct confirming *c = mem_zeroed(1, sizeof(*c));
	scoped_names struct names damage = { 0 };

	c->plan = plan;
	c->replay = replay;
	if (!replay || frames_each(input, on_frame, c, &damage, e) < 0 ||
	    console_each_line(input, on_line, c, NULL, e) < 0)
		return -1;
	const int damaged = gateway_log_exists(input) ? input_each_line(input, BUNDLE_GATEWAY_LOG,
									on_gateway_line, c, NULL, e)
						      : 0;

	if (damaged < 0)
		return -1;
	c->log_is_whole = !damaged && !input->live && has_every_frame(input, &damage);
	conclude(c, input, &damage, results);
	*claim = c->claim;
	return 0;
}

int confirm_run(const struct analysis *a, struct report_result *result, struct err *e)
{
	scoped_plan struct plan plan = { 0 };
	scoped_result_table struct result_table results = { 0 };
	const char *claim = NULL;
	FILE *out = a->outputs[OUTPUT_TEXT];

	if (plan_read_token(&plan, a->plan, e) < 0 ||
	    confirm_plan(&a->readers[INPUT_RUN], &plan, &results, &claim, e) < 0)
		return -1;
	result->outcome.confirmed = results.status;
	if (a->options.json) {
		result_table_put_text(&results, "claim", claim);

		scoped_free char *text = result_table_json(&results, plan.nonce);

		(void)fputs(text, out);
		return 0;
	}
	result_table_print(&results, out);
	(void)fprintf(out, "%s, for the plan %s; the guest's own word: %s\n",
		      plan_result_name(results.status), plan.nonce,
		      claim ? claim : "none on its console");
	return 0;
}

static int serve(struct err *e)
{
	return report_worker_serve(confirm_run, e);
}

const struct confined_program confirm_program = {
	CONFIRM_VERB, "tapwitness-read", SIGKILL, report_worker_prepare, report_worker_calls, serve
};
