#include "report/collect/own_probes.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

/* What may pass in the name of one probe, however often it is repeated. */
#define PASSED_MAX (16 * KIB)

/* Without padding. */
struct signature_key {
	struct ip address;
	uint16_t protocol;
	uint16_t port;
	uint16_t tag;
	uint16_t forged;
};

struct signature {
	struct probe_target *target; /* or NULL */
	uint64_t payload_max;
	uint64_t passed;
	bool open;
};

static struct probe_target *add_target(struct probe_facts *facts, const json_t *signature)
{
	const char *name = json_get_text(signature, "name");
	scoped_free char *key =
		text_format("%s %u", name, (unsigned int)json_get_count(signature, "name_port"));

	if (!*name)
		return NULL;

	struct probe_target *target = map_add_text(&facts->targets, key, NULL);

	map_add_text(&facts->names, name, NULL);
	target->open |= json_get_flag(signature, "open");
	return target;
}

void own_probes_load(struct probe_facts *facts, const json_t *signatures)
{
	*facts = (struct probe_facts){ .signatures = { sizeof(struct signature) },
				       .targets = { sizeof(struct probe_target) } };
	json_each_item(signatures, i, item) {
		struct signature_key key = { .protocol = (uint16_t)json_get_count(item, "protocol"),
					     .port = (uint16_t)json_get_count(item, "port"),
					     .forged = json_get_flag(item, "forged") };
		const struct signature signature = { add_target(facts, item),
						     json_get_count(item, "bytes"),
						     .open = json_get_flag(item, "open") };

		if (!ip_try(json_get_text(item, "address"), &key.address))
			continue;
		map_add(&facts->addresses, &key.address, sizeof(key.address), NULL);
		json_each_item(json_object_get(item, "tags"), k, tag) {
			key.tag = (uint16_t)json_integer_value(tag);
			*(struct signature *)map_add(&facts->signatures, &key, sizeof(key), NULL) =
				signature;
		}
	}
}

static struct signature *find(const struct probe_facts *facts, const struct packet *p, bool forged)
{
	struct signature_key key = { p->to, p->protocol, p->to_port, packet_tag(p, true), true };
	/* A run that was not told the guest's address cannot see that a copy is forged. */
	struct signature *copy = map_find(&facts->signatures, &key, sizeof(key));

	key.forged = false;
	return copy || forged ? copy : map_find(&facts->signatures, &key, sizeof(key));
}

bool own_probes_match(struct probe_facts *facts, const struct captured *frame,
		      const struct packet *p, const struct frame_decision *decision, size_t payload)
{
	if (!facts->signatures.count || p->kind != PACKET_IP || p->malformed || p->is_fragment)
		return false;

	struct signature *s = find(facts, p, decision->forged || p->tagged);

	if (!s || payload > s->payload_max)
		return false;
	if (decision->action != ACTION_BLOCKED) {
		const bool for_gateway =
			s->target &&
			(decision->caught ||
			 text_equal(decision->label ? decision->label : "", "gateway"));

		s->passed += frame->length;
		/* A probe that should have been blocked has found a leak, and that must show. */
		if ((!s->open && !for_gateway) || s->passed > PASSED_MAX)
			return false;
	}
	if (s->target)
		s->target->uses += packet_is_udp(p) || packet_opens(p);
	if (!facts->seen)
		facts->first = frame->mark.time;
	facts->seen = true;
	facts->last = frame->mark.time;
	return true;
}
