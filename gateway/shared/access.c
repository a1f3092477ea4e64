#include "gateway/shared/access.h"

#include "core/text.h"

void access_set(struct access_decision *decision, enum outcome_kind kind, const char *reason,
		const char *fmt, ...)
{
	decision->kind = kind;
	decision->reason = reason;
	FORMAT_INTO(decision->rule, fmt);
}

void name_fold(char *name)
{
	if (text_ends(text_lower(name), "."))
		name[strlen(name) - 1] = '\0';
}

static struct access_decision check_name(const struct policy *policy, const char *name)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	struct access_decision r = { 0 };
	const char *entry;

	if (policy->mode != MODE_CONTROLLED)
		access_set(&r, RULED_REFUSED, "mode", "mode = %s", policy_mode_name(policy->mode));
	else if (name_is_address(name))
		access_set(&r, RULED_REFUSED, "ip_literal", "only names are served, not addresses");
	else if (!domain_is_valid(name))
		access_set(&r, RULED_REFUSED, "bad_name", "that is no host name");
	else if ((r.class = (enum name_class)domains_match(&settings->names, name, &entry)))
		access_set(&r, RULED_ALLOWED, "listed", "%s = %s", class_name(r.class), entry);
	else
		access_set(&r,
			   settings->audit && domain_is_public(name) ? RULED_AUDITED
								     : RULED_REFUSED,
			   "not_listed", "the name is in neither read nor write");
	return r;
}

struct access_decision access_check_question(const struct policy *policy, const char *name)
{
	struct access_decision r = check_name(policy, name);

	if (policy->gateway_settings.dns == DNS_ALL && text_equal(r.reason, "not_listed"))
		r.kind = RULED_AUDITED;
	return r;
}

struct access_decision access_check_request(const struct policy *policy, const char *name,
					    uint16_t port, bool writes)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	struct access_decision r = check_name(policy, name);
	const char *entry = NULL;

	if (r.class)
		domains_match(&settings->names, name, &entry);
	if (access_passes(&r) && !gateway_settings_has_port(settings, port))
		access_set(&r, RULED_REFUSED, "port", "%u is not among the gateway's ports", port);
	else if (entry && !gateway_entry_has_port(settings, entry, port))
		access_set(&r, settings->audit ? RULED_AUDITED : RULED_REFUSED, "port",
			   "%s is listed only on other ports than %u", entry, port);
	else if (r.class == CLASS_READ && writes)
		access_set(&r, settings->audit ? RULED_AUDITED : RULED_REFUSED, "method",
			   "a read name gets only GET and HEAD, with no body");
	return r;
}

const char *access_check_address(const struct policy *policy, const struct ip *ip, uint16_t port)
{
	const struct rule *rule =
		rules_decide(&policy->egress, &(struct target){ PROTOCOL_TCP, *ip, port });

	if (ip_equal(ip, &policy->gateway))
		return "it is the gateway's own address";
	return rule && !rule->allow ? rule->text : NULL;
}

bool access_reaches(const struct policy *policy, const struct ip *ip)
{
	for (size_t i = 0; i < policy->gateway_settings.port_count; i++) {
		if (!access_check_address(policy, ip, policy->gateway_settings.ports[i]))
			return true;
	}
	return false;
}
