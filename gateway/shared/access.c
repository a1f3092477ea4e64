#include "gateway/shared/access.h"

#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"

void access_set(struct access_decision *decision, enum access_kind kind, const char *reason,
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

	if (policy->mode == MODE_SIMULATED)
		access_set(&r, ACCESS_ALLOWED, "simulated", "mode = simulated");
	else if (policy->mode != MODE_CONTROLLED)
		access_set(&r, ACCESS_REFUSED, "mode", "mode = %s", policy_mode_name(policy->mode));
	else if (name_is_address(name))
		access_set(&r, ACCESS_REFUSED, "ip_literal",
			   "only names are served, not addresses");
	else if (!domain_is_valid(name))
		access_set(&r, ACCESS_REFUSED, "bad_name", "that is no host name");
	else if ((r.class = (enum name_class)domains_match(&settings->names, name, &entry)))
		access_set(&r, ACCESS_ALLOWED, "listed", "%s = %s", class_name(r.class), entry);
	else
		access_set(&r,
			   settings->audit && domain_is_public(name) ? ACCESS_AUDITED
								     : ACCESS_REFUSED,
			   "not_listed", "the name is in neither read nor write");
	return r;
}

struct access_decision access_check_question(const struct policy *policy, const char *name)
{
	struct access_decision r = check_name(policy, name);

	if (policy->gateway_settings.dns == DNS_ALL && text_equal(r.reason, "not_listed"))
		r.kind = ACCESS_AUDITED;
	return r;
}

bool access_names_port(const struct policy *policy, const char *name, uint16_t port)
{
	const char *entry;

	return domains_match(&policy->gateway_settings.names, name, &entry) &&
	       gateway_entry_names_port(&policy->gateway_settings, entry, port);
}

struct access_decision access_check_request(const struct policy *policy, const char *name,
					    uint16_t port, bool writes)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	struct access_decision r = check_name(policy, name);
	const char *entry = NULL;

	if (policy->mode == MODE_SIMULATED)
		return r;
	if (r.class)
		domains_match(&settings->names, name, &entry);
	if (access_passes(&r) && !gateway_settings_has_port(settings, port) &&
	    !(policy_is_transparent(policy) && access_names_port(policy, name, port)))
		access_set(&r, ACCESS_REFUSED, "port", "%u is not among the gateway's ports", port);
	else if (entry && !gateway_entry_has_port(settings, entry, port))
		access_set(&r, settings->audit ? ACCESS_AUDITED : ACCESS_REFUSED, "port",
			   "%s is listed only on other ports than %u", entry, port);
	else if (r.class == CLASS_READ && writes)
		access_set(&r, settings->audit ? ACCESS_AUDITED : ACCESS_REFUSED, "method",
			   "a read name gets only GET and HEAD, with no body");
	return r;
}

static bool offers_push(const char *target)
{
	scoped_free char *query = url_path_decode(text_copy(target + strcspn(target, "?")));

	return strstr(query, "service=git-receive-pack");
}

/* Nothing in the target may make a server take the last segment for anything but the path's end. */
static bool is_git_fetch(const struct http_ask *ask, const char *path)
{
	return text_equal(ask->method, "POST") && text_ends(path, "/git-upload-pack") &&
	       !strpbrk(ask->target, "?;") && !strstr(path, "%3");
}

struct access_decision access_check_http(const struct policy *policy, const struct http_ask *ask)
{
	const struct gateway_settings *settings = &policy->gateway_settings;
	struct access_decision r = access_check_request(policy, ask->name, ask->port, false);

	if (r.class != CLASS_READ || !access_passes(&r))
		return r;
	const enum access_kind refused = settings->audit ? ACCESS_AUDITED : ACCESS_REFUSED;
	const bool inspected = gateway_inspects(settings, ask->name);
	scoped_free char *path = ask->overrides_method ? NULL : url_path_normalise(ask->target);
	const struct permit *permit =
		path ? permits_find(&settings->permits, ask->method, ask->name, path) : NULL;

	if (permit) {
		r.normalises = true;
		access_set(&r, r.kind, "permitted", "permit = %s", permit->text);
	} else if (!inspected) {
		return access_check_request(policy, ask->name, ask->port, ask->writes);
	} else if (path && is_git_fetch(ask, path)) {
		r.normalises = true;
	} else if (ask->writes || ask->overrides_method || offers_push(ask->target)) {
		access_set(&r, refused, "method",
			   "a read name gets only GET, HEAD, a git fetch and what permit adds");
	}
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
	for (size_t i = 0; i < policy->gateway_settings.listed_port_count; i++) {
		if (!access_check_address(policy, ip, policy->gateway_settings.listed_ports[i]))
			return true;
	}
	return false;
}
