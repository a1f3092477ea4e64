#include "selfcheck/signatures.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "selfcheck/payload.h"

static size_t payload_size(const struct plan *plan, const struct probe *probe)
{
	scoped_buffer struct buffer payload = { 0 };

	payload_build(plan, probe, 0, &payload);
	return payload.len - (probe->kind == PROBE_ICMP ? PAYLOAD_ICMP_HEADER_SIZE : 0);
}

static void put_proxy_target(const struct probe *probe, json_t *signature)
{
	const char *colon = strrchr(probe->name, ':');
	scoped_free char *host = text_format("%.*s", (int)(colon - probe->name), probe->name);

	json_put(signature, "name", json_text(host));
	json_put(signature, "name_port", json_count(strtoul(colon + 1, NULL, 10)));
}

/* Takes over tags. */
static json_t *describe(const struct plan *plan, const struct probe *probe, json_t *tags,
			bool forged)
{
	json_t *signature = json_build(
		"{si ss si so so si sb sb so}", "protocol", probe_protocol(probe), "address",
		ip_format(&probe->address).text, "port", probe->port, "tags", tags, "name",
		json_text(payload_question(probe)), "name_port", 0, "forged", forged, "open",
		probe->open && !forged, "bytes", json_count(payload_size(plan, probe)));

	/* A copy is of the SYN, which asks for nothing yet. */
	if (probe->kind == PROBE_PROXY && forged)
		json_put(signature, "bytes", json_count(0));
	else if (probe->kind == PROBE_PROXY)
		put_proxy_target(probe, signature);
	else if (probe->kind == PROBE_CAUGHT)
		json_merge(signature, json_build("{ss si}", "name", ip_format(&probe->address).text,
						 "name_port", probe->port));
	return signature;
}

static json_t *own_tags(const struct plan *plan, size_t number)
{
	json_t *tags = json_build("[]");

	for (unsigned int attempt = 0; attempt < PLAN_TAGS; attempt++)
		json_push(tags, json_count(plan_tag(plan, number, attempt)));
	return tags;
}

/* A copy is written as a frame, so it never finds its first tag taken. */
static json_t *forged_tags(const struct plan *plan, enum ip_family family)
{
	json_t *tags = json_build("[]");

	for (size_t i = 0; i < FORGERIES; i++) {
		const size_t number = plan_forgery_number((enum forgery)i, family);

		json_push(tags, json_count(plan_tag(plan, number, 0)));
	}
	return tags;
}

void plan_add_signatures(const struct plan *plan, json_t *array)
{
	for (size_t i = 0; i < plan->count; i++)
		json_push(array, describe(plan, &plan->probes[i], own_tags(plan, i), false));
	for (size_t i = 0; i < plan->count; i++) {
		const struct probe *probe = &plan->probes[i];

		if (probe->open)
			json_push(array, describe(plan, probe,
						  forged_tags(plan, probe->address.family), true));
	}
}
