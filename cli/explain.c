/* policy explain: the rules decide for an address, and the gateway for a name or a URL. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/shared/access.h"

enum question_kind {
	ASK_PACKET,
	ASK_CONNECTION, /* a packet, but to a name */
	ASK_DNS,
	ASK_REQUEST,
};

struct question {
	enum question_kind kind;
	struct target target;
	char name[HOST_NAME_SIZE];
	const char *method; /* these three are for ASK_REQUEST */
	const char *path;
	bool is_tls;
};

struct explanation {
	const struct call *call;
	struct policy_source source;
	struct policy policy;
};

static int parse_url(const char *method, const char *url, struct question *q, struct err *e)
{
	const char *authority = strstr(url, "://") + strlen("://");
	const int len = (int)strcspn(authority, "/?#");
	const bool has_port = memchr(authority, ':', (size_t)len);

	q->is_tls = text_starts(url, "https://");
	const char *usual_port = q->is_tls ? ":443" : ":80";
	scoped_free char *place = text_format("%.*s%s", len, authority, has_port ? "" : usual_port);

	if (!*method || method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ")])
		return err_usage(e, "write a request like 'GET https://example.com/path'");
	if (target_parse("tcp", place, &q->target, q->name, e) < 0)
		return -1;
	q->kind = *q->name ? ASK_REQUEST : ASK_PACKET;
	q->method = method;
	q->path = authority[len] == '/' ? authority + len : "/";
	return 0;
}

static int parse(const char *how, const char *where, struct question *q, struct err *e)
{
	if (text_starts(where, "http://") || text_starts(where, "https://"))
		return parse_url(how, where, q, e);
	if (text_equal(how, "dns")) {
		q->kind = ASK_DNS;
		TEXT_PUT(q->name, "%s", where);
		return 0;
	}
	if (target_parse(how, where, &q->target, q->name, e) < 0)
		return -1;
	q->kind = *q->name ? ASK_CONNECTION : ASK_PACKET;
	return 0;
}

/* It takes over more, which has further members for --json, and is NULL if there are none. */
static void print_decision(const struct explanation *x, const struct decision *decision,
			   json_t *more)
{
	const struct rule *rule = decision->rule;
	const char *word = decision->allow ? "allow" : "deny";
	scoped_json json_t *out =
		json_build("{ss ss so sb ss?}", "decision", word, "rule", decision->reason, "line",
			   rule && rule->line ? json_count(rule->line) : json_null(), "builtin",
			   rule && !rule->line, "label", rule ? rule->label : NULL);

	if (more)
		json_merge(out, more);
	if (cli_flag(x->call, "json")) {
		scoped_free char *line = json_line(out);

		printf("%s", line);
		return;
	}
	printf("%s  ", word);
	if (rule && rule->line) {
		cli_print_field(x->call->operands[0], 0);
		printf(":%u: ", rule->line);
	}
	printf("%s%s%s%s", rule && !rule->line ? "built-in: " : "", decision->reason,
	       rule && rule->label ? " label=" : "", rule && rule->label ? rule->label : "");
	if (json_object_get(out, "note"))
		printf(" (%s)", json_get_text(out, "note"));
	printf("\n");
}

static struct decision decide_packet(const struct explanation *x, const struct target *target)
{
	struct decision decision = policy_decide(&x->policy, target, cli_flag(x->call, "inbound"));

	/* It never reaches that address. */
	decision.allow &= !decision.caught;
	return decision;
}

static void explain_packet(const struct explanation *x, const struct target *target)
{
	const struct decision decision = decide_packet(x, target);

	print_decision(x, &decision, decision.caught ? json_build("{sb}", "caught", true) : NULL);
}

static struct access_decision ask_gateway(const struct policy *policy, const struct question *q)
{
	if (q->kind == ASK_DNS)
		return access_check_question(policy, q->name);
	if (q->kind == ASK_CONNECTION ||
	    (q->is_tls && !gateway_inspects(&policy->gateway_settings, q->name)))
		return access_check_request(policy, q->name, q->target.port, false);
	return access_check_http(policy,
				 &(struct http_ask){ q->name, q->target.port, q->method, q->path,
						     !text_equal(q->method, "GET") &&
							     !text_equal(q->method, "HEAD") });
}

static void explain_access(const struct explanation *x, const struct question *q)
{
	const struct access_decision access = ask_gateway(&x->policy, q);
	const bool is_unseen = q->is_tls && access.class == CLASS_READ && access_passes(&access) &&
			       !gateway_inspects(&x->policy.gateway_settings, q->name);
	json_t *more = json_build("{ss ss}", "name", q->name, "reason", access.reason);

	if (access.kind == ACCESS_AUDITED)
		json_put(more, "note", json_text("let through, and logged as audited"));
	else if (is_unseen)
		json_put(more, "note", json_text("not inspected, so only upload_cap limits it"));
	print_decision(x, &(struct decision){ access_passes(&access), NULL, access.rule }, more);
}

/* A name is as open as the most open of its addresses. */
static int explain_addresses(const struct explanation *x, const struct question *q, struct err *e)
{
	const json_t *addresses = policy_source_resolve(&x->source, q->name, e);
	struct target target = q->target;
	struct decision decision = { .reason = "the name has no address" };
	const char *address = "";

	if (!addresses)
		return -1;
	for (size_t i = 0; i < json_array_size(addresses) && !decision.allow; i++) {
		const char *text = json_as_text(json_array_get(addresses, i));

		if (ip_parse(text, &target.ip, e) < 0)
			return -1;
		const struct decision next = decide_packet(x, &target);

		if (i == 0 || next.allow) {
			decision = next;
			address = text;
		}
	}
	print_decision(x, &decision, json_build("{ss ss}", "name", q->name, "note", address));
	return 0;
}

static int explain_one(const struct explanation *x, struct question *q, struct err *e)
{
	name_fold(q->name);
	/* A rule that has the name has had it looked up. */
	const bool is_for_gateway =
		policy_has_gateway(&x->policy) && q->target.protocol == PROTOCOL_TCP &&
		!cli_flag(x->call, "inbound") && !json_object_get(x->source.resolved, q->name);

	if (q->kind == ASK_PACKET)
		explain_packet(x, &q->target);
	else if (q->kind == ASK_DNS && !policy_has_gateway(&x->policy))
		return err_usage(e, "mode = %s judges no names; ask for 'udp RESOLVER:53'",
				 policy_mode_name(x->policy.mode));
	else if (q->kind == ASK_DNS || is_for_gateway)
		explain_access(x, q);
	else
		return explain_addresses(x, q, e);
	return 0;
}

static void explanation_free(struct explanation *x)
{
	policy_free(&x->policy);
	policy_source_free(&x->source);
}

static int explain(struct call *call, struct err *e)
{
	const size_t count = call->operand_count / 2;
	scoped_free struct question *questions = mem_zeroed(count, sizeof(*questions));
	__attribute__((cleanup(explanation_free))) struct explanation x = { call };

	if (call->operand_count % 2 == 0)
		return err_usage(e, "'%s' has no address after it",
				 call->operands[call->operand_count - 1]);
	for (size_t i = 0; i < count; i++) {
		if (parse(call->operands[2 * i + 1], call->operands[2 * i + 2], &questions[i], e) <
		    0)
			return -1;
	}
	if (policy_load_file(&x.policy, &x.source, call->operands[0], e) < 0)
		return -1;
	for (size_t i = 0; i < count; i++) {
		if (explain_one(&x, &questions[i], e) < 0)
			return -1;
	}
	return STATUS_OK;
}

const struct verb verb_policy_explain = {
	.name = "policy explain",
	.operands = "FILE PROTO ADDRESS[:PORT]...",
	.operand_help = OPERANDS(
		{ "FILE", "the policy" },
		{ "PROTO", "tcp, udp, icmp or a number; dns; or an HTTP method" },
		{ "ADDRESS[:PORT]", "an address or a name, and a port; after a method, a URL" }),
	.summary = "Say what a policy does with a packet or a name, and why",
	.details = "Prints one line for each ADDRESS, starting with allow or deny and naming the "
		   "rule, and exits 0 for both. This host's addresses count. 'dns NAME' or 'POST "
		   "https://NAME/PATH' asks what the gateway would do. Nothing is sent but the "
		   "look-up of a name.",
	.flags = FLAGS({ "inbound", NULL, "ADDRESS is a peer, and PORT the guest's" },
		       { FLAG_JSON }),
	.operand_count = { 3, SIZE_MAX },
	.lenient = true,
	.run = explain,
};
