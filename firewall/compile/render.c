/* A ruleset as nft text. */
#include <inttypes.h>
#include <netinet/in.h>
#include <stdio.h>

#include "core/json.h"
#include "core/text.h"
#include "firewall/compile/compile.h"

/* Errors stick to the stream, and are seen when it is closed. */
#define PUT(...) ((void)fprintf(out, __VA_ARGS__))

static void put_value(FILE *out, enum field field, const uint8_t *bytes)
{
	const struct field_info *info = &fields[field];
	char hex[2 * sizeof(struct value) + 1];
	uint32_t number = 0;

	text_hex(hex, bytes, info->len);
	if (info->format == FORMAT_INDEX || info->format == FORMAT_USER) {
		memcpy(&number, bytes, sizeof(number));
		PUT("%" PRIu32, number);
	} else if (info->format == FORMAT_PRIORITY) {
		memcpy(&number, bytes, sizeof(number));
		if (number)
			PUT("%" PRIx32 ":%" PRIx32, number >> 16, number & UINT16_MAX);
		else
			PUT("none");
	} else if (info->format == FORMAT_NUMBER) {
		PUT("%lu", strtoul(hex, NULL, 16));
	} else if (info->format == FORMAT_HEX || !info->text) {
		PUT("0x%s", hex);
	} else if (info->format == FORMAT_MAC) {
		struct mac mac;

		memcpy(mac.bytes, bytes, sizeof(mac.bytes));
		PUT("%s", mac_format(&mac, ':').text);
	} else if (info->format == FORMAT_IP) {
		struct ip ip = { .family = info->len == 4 ? IP_V4 : IP_V6 };

		memcpy(ip.bytes, bytes, info->len);
		PUT("%s", ip_format(&ip).text);
	} else {
		PUT("\"%.*s\"", info->len, (const char *)bytes);
	}
}

static void put_field(FILE *out, enum field field)
{
	static const char *const bases[] = {
		[BASE_LINK] = "ll", [BASE_NETWORK] = "nh", [BASE_TRANSPORT] = "th"
	};
	const struct field_info *info = &fields[field];

	if (info->text)
		PUT("%s", info->text);
	else
		PUT("@%s,%d,%d", bases[info->base], 8 * info->offset, 8 * info->len);
}

static void put_key(FILE *out, const struct key *key)
{
	for (size_t i = 0; i < key_parts(key); i++) {
		const struct operand *part = &key->parts[i];
		const bool brackets = part->masked && key_parts(key) > 1;

		PUT("%s%s", i ? " . " : "", brackets ? "(" : "");
		put_field(out, part->field);
		if (part->masked) {
			PUT(" & ");
			put_value(out, part->field, part->mask.bytes);
		}
		PUT("%s", brackets ? ")" : "");
	}
}

static void put_test(FILE *out, const struct term *term)
{
	const enum field field = term->key.parts[0].field;

	if (fields[field].format == FORMAT_NAME && term->key.parts[0].masked) {
		PUT("%s \"%s*\"", fields[field].text, (const char *)term->low.bytes);
		return;
	}
	put_key(out, &term->key);
	PUT(" %s ", term->negated ? "!=" : "==");
	if (term->kind == TERM_LOOKUP) {
		PUT("@%s", term->name.text);
		return;
	}
	put_value(out, field, term->low.bytes);
	if (memcmp(&term->low, &term->high, sizeof(term->low)) != 0) {
		PUT("-");
		put_value(out, field, term->high.bytes);
	}
}

static void put_term(FILE *out, const struct term *term)
{
	const char *name = term->name.text;
	const char *over = term->negated ? "over " : "";

	switch (term->kind) {
	case TERM_MATCH:
	case TERM_LOOKUP:
		put_test(out, term);
		break;
	case TERM_COUNT_BY:
		PUT("counter name ");
		put_key(out, &term->key);
		PUT(" map @%s", name);
		break;
	case TERM_UPDATE:
	case TERM_FORGET:
		PUT("%s @%s { ", term->kind == TERM_UPDATE ? "update" : "delete", name);
		put_key(out, &term->key);
		if (term->kind == TERM_UPDATE)
			PUT(" timeout %" PRIu64 "s", term->amount);
		PUT(" }");
		break;
	case TERM_COUNT:
		PUT("counter name \"%s\"", name);
		break;
	case TERM_PACKET_RATE:
		PUT("limit rate %s%" PRIu64 "/second burst %" PRIu32 " packets", over, term->amount,
		    term->burst);
		break;
	case TERM_BYTE_RATE:
		PUT("limit rate %s%" PRIu64 " bytes/second burst %" PRIu32 " bytes", over,
		    term->amount, term->burst);
		break;
	case TERM_OVER_QUOTA:
		PUT("quota name \"" QUOTA_NAME "\"");
		break;
	case TERM_SET_PORT:
		PUT("%s %s set %d", term->amount == IPPROTO_TCP ? "tcp" : "udp",
		    term->key.parts[0].field == SOURCE_PORT ? "sport" : "dport",
		    term->low.bytes[0] << 8 | term->low.bytes[1]);
		break;
	case TERM_SET_META:
		put_key(out, &term->key);
		PUT(" set ");
		put_value(out, term->key.parts[0].field, term->low.bytes);
		break;
	case TERM_DNAT:
		PUT("dnat ip to ");
		put_value(out, IP4_TARGET, term->low.bytes);
		if (term->amount)
			PUT(":%" PRIu64, term->amount);
		break;
	case TERM_FORWARD:
		PUT("fwd to %" PRIu64, term->amount);
		break;
	case TERM_ACCEPT:
	case TERM_DROP:
		PUT("%s", term->kind == TERM_ACCEPT ? "accept" : "drop");
		break;
	case TERM_JUMP:
	case TERM_GOTO:
		PUT("%s %s", term->kind == TERM_JUMP ? "jump" : "goto", name);
		break;
	}
}

static void put_chain(FILE *out, const struct chain *chain)
{
	static const char *const hooks[] = {
		[HOOK_INGRESS] = "ingress",        [HOOK_EGRESS] = "egress",
		[HOOK_PREROUTING] = "prerouting",  [HOOK_INPUT] = "input",
		[HOOK_FORWARD] = "forward",        [HOOK_OUTPUT] = "output",
		[HOOK_POSTROUTING] = "postrouting"
	};

	PUT("\tchain %s {\n", chain->name.text);
	if (chain->hook) {
		PUT("\t\ttype %s hook %s", chain->translates ? "nat" : "filter",
		    hooks[chain->hook]);
		if (chain->devices.count == 1)
			PUT(" device \"%s\"", chain->devices.items[0]);
		for (size_t i = 0; chain->devices.count > 1 && i < chain->devices.count; i++)
			PUT("%s%s%s", i ? ", " : " devices = { ", chain->devices.items[i],
			    i + 1 == chain->devices.count ? " }" : "");
		PUT(" priority %d; policy %s;\n", chain_priority(chain),
		    chain->drops ? "drop" : "accept");
	}
	for (size_t i = 0; i < chain->count; i++) {
		for (size_t k = 0; k < chain->rules[i].count; k++) {
			PUT("%s", k ? " " : "\t\t");
			put_term(out, &chain->rules[i].terms[k]);
		}
		PUT("\n");
	}
	PUT("\t}\n");
}

static void put_set_type(FILE *out, const struct set *set)
{
	const bool named = !key_is_raw(&set->key);

	PUT("\t\t%s ", named ? "type" : "typeof");
	for (size_t i = 0; i < key_parts(&set->key); i++) {
		PUT("%s", i ? " . " : "");
		if (named)
			PUT("%s", field_type(set->key.parts[i].field).name);
		else
			put_field(out, set->key.parts[i].field);
	}
	PUT("%s\n", set->kind == SET_COUNTERS ? " : counter" : "");
}

static void put_set(FILE *out, const struct set *set)
{
	PUT("\t%s %s {\n", set->kind == SET_COUNTERS ? "map" : "set", set->name.text);
	put_set_type(out, set);
	if (set->kind == SET_TRACKED)
		PUT("\t\tsize %" PRIu32 "\n\t\tflags dynamic,timeout\n", set->size);
	else if (set->kind == SET_LEASE)
		PUT("\t\tflags timeout\n");
	for (size_t i = 0; i < set->count; i++) {
		PUT("%s\t\t\t", i ? ",\n" : "\t\telements = {\n");
		for (size_t k = 0; k < key_parts(&set->key); k++) {
			PUT("%s", k ? " . " : "");
			put_value(out, set->key.parts[k].field,
				  set->elements[i].key + key_offset(&set->key, k));
		}
		if (set->elements[i].counter)
			PUT(" : \"%s\"", set->elements[i].counter);
	}
	PUT("%s\t}\n", set->count ? "\n\t\t}\n" : "");
}

static void put_table(FILE *out, const struct table *table)
{
	PUT("table %s %s {\n", table_family_name(table->family), table->name.text);
	json_each_member(table->counters, name, counter) {
		const char *label = json_get_text(counter, "label");

		PUT("\tcounter %s { }", name);
		if (json_object_get(counter, "line"))
			PUT(" # line %" PRIu64 ": %s%s%s", json_get_count(counter, "line"),
			    json_get_text(counter, "rule"), *label ? " label=" : "", label);
		PUT("\n");
	}
	if (table->quota)
		PUT("\tquota " QUOTA_NAME " { over %" PRIu64 " bytes }\n", table->quota);
	for (size_t i = 0; i < table->set_count; i++)
		put_set(out, table->sets[i]);
	for (size_t i = 0; i < table->chain_count; i++)
		put_chain(out, table->chains[i]);
	PUT("}\n");
}

char *ruleset_render(const struct ruleset *ruleset)
{
	char *text = NULL;
	size_t len;
	FILE *out = mem_must(open_memstream(&text, &len));

	PUT("# Nothing passes until a supervisor puts the tap's index into the set \"" LEASE_SET
	    "\".\n");
	for (size_t i = 0; i < ruleset->count; i++)
		put_table(out, &ruleset->tables[i]);
	const bool failed = ferror(out);

	return mem_must(fclose(out) != 0 || failed ? NULL : text);
}
