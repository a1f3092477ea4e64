#include "gateway/dns/own_answers.h"

#include "core/text.h"
#include "gateway/shared/given_addresses.h"

/* Short, since the next run of the same guest gives other addresses. */
#define TTL 60
#define REVERSE_SUFFIX ".in-addr.arpa"

bool own_answer_exists(const struct policy *policy, const struct question *question)
{
	if (policy->mode == MODE_SIMULATED)
		return true;
	/* Only IPv4 is caught, so an IPv6 address would lead the guest nowhere. */
	if (question->type == ns_t_aaaa)
		return policy_is_transparent(policy);
	return question->type == ns_t_a && given_are_made_up(policy);
}

/* A pinhole is of use only at the name's true addresses, which were looked up with the policy. */
static void add_pinholes(const struct policy *policy, const char *name, struct addresses *found)
{
	for (size_t i = 0; i < policy->first_builtin && found->count < DNS_ADDRESSES_MAX; i++) {
		const struct rule *rule = &policy->egress.items[i];
		bool known = false;

		if (!rule->allow || !rule->host || rule->prefix.base.family != IP_V4 ||
		    !text_equal(rule->host, name))
			continue;
		for (size_t k = 0; k < found->count; k++)
			known |= ip_equal(&found->items[k], &rule->prefix.base);
		if (!known)
			found->items[found->count++] = rule->prefix.base;
	}
}

static void answer_address(struct gateway_state *state, const struct question *q,
			   struct access_decision *decision, struct answer *answer)
{
	/* Windows believes in the internet only if this name has this address. */
	static const struct ip windows_check = { IP_V4, { 131, 107, 255, 255 } };
	const struct known_name *known = gateway_admit_name(state, q->name, decision);
	struct addresses found = { .ttl = TTL };

	if (!known) {
		answer_start(answer, q, ns_r_refused);
		return;
	}
	add_pinholes(&state->policy, q->name, &found);
	if (!found.count && state->simulation && text_equal(q->name, "dns.msftncsi.com"))
		found.items[found.count++] = windows_check;
	for (size_t i = 0; i < found.count; i++)
		given_add(state, known, &found.items[i]);
	if (!found.count)
		found.items[found.count++] = given_make_up(known);
	answer_with_addresses(answer, q, &found);
}

static const char *name_of_reverse(const struct gateway_state *state, const char *reverse)
{
	struct address_text text;
	struct ip ip;

	if (!text_ends(reverse, REVERSE_SUFFIX) ||
	    !TEXT_PUT(text.text, "%.*s", (int)(strlen(reverse) - strlen(REVERSE_SUFFIX)),
		      reverse) ||
	    !ip_try(text.text, &ip) || ip.family != IP_V4)
		return NULL;
	const struct ip forward = { IP_V4, { ip.bytes[3], ip.bytes[2], ip.bytes[1], ip.bytes[0] } };

	return given_name_for(state, &forward, 0);
}

void own_answer_make(struct gateway_state *state, const struct question *q,
		     struct access_decision *decision, struct answer *answer)
{
	const char *name = q->type == ns_t_ptr ? name_of_reverse(state, q->name) : q->name;

	if (!name || strlen(name) > DOMAIN_LEN_MAX)
		answer_start(answer, q, ns_r_nxdomain);
	else if (q->class == ns_c_in && q->type == ns_t_a)
		answer_address(state, q, decision, answer);
	else if (q->class == ns_c_in && (q->type == ns_t_mx || q->type == ns_t_ptr))
		answer_with_name(answer, q, name, TTL);
	else
		answer_start(answer, q, ns_r_noerror);
}
