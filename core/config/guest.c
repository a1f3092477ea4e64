#include "core/config/guest.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define TEXT(member) #member, offsetof(struct guest_description, member)

static const struct {
	const char *key;
	size_t offset;
} texts[] = { { TEXT(hypervisor) },      { TEXT(name) },        { TEXT(definition) },
	      { TEXT(definition_text) }, { TEXT(fingerprint) }, { TEXT(pid_file) },
	      { TEXT(lock_file) },       { TEXT(monitor) } };

bool guest_owns_link(const struct guest_description *guest, const char *link)
{
	for (size_t i = 0; i < guest->link_prefixes.count; i++) {
		if (text_starts(link, guest->link_prefixes.items[i]))
			return true;
	}
	return false;
}

bool guest_borrows_name(const struct guest_description *guest, const char *link)
{
	return guest->hypervisor && text_equal(guest->hypervisor, "libvirt") &&
	       (text_starts(link, "vnet") || text_starts(link, "macvtap"));
}

void guest_add_channel(struct guest_description *guest, const char *kind, const char *device)
{
	APPEND(guest->channels, guest->channel_count,
	       (struct guest_channel){ text_copy(kind), text_copy(device) });
}

json_t *guest_to_manifest(const struct guest_description *guest)
{
	if (!guest->hypervisor)
		return json_null();
	json_t *channels = json_build("[]");

	for (size_t i = 0; i < guest->channel_count; i++)
		json_push(channels, json_build("{ss so}", "kind", guest->channels[i].kind, "device",
					       json_text(guest->channels[i].device)));
	return json_build("{ss so ss? so}", "hypervisor", guest->hypervisor, "name",
			  json_text(guest->name), "definition", guest->definition, "channels",
			  channels);
}

json_t *guest_to_json(const struct guest_description *guest)
{
	json_t *saved = guest_to_manifest(guest);

	if (!guest->hypervisor)
		return saved;
	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		const char *text = *(char *const *)((const char *)guest + texts[i].offset);

		if (text)
			json_put(saved, texts[i].key, json_text(text));
	}
	json_merge(saved,
		   json_build("{so s{so so}}", "link_prefixes", json_names(&guest->link_prefixes),
			      "caller", "pid", json_count(guest->caller_pid), "start",
			      json_count(guest->caller_start)));
	json_put(saved, "live_definitions", json_names(&guest->live_definitions));
	json_merge(saved, json_build("{sO*}", "labels", guest->labels));
	json_put(saved, "paused_for_backup", json_boolean(guest->paused_for_backup));
	return saved;
}

void guest_from_json(struct guest_description *guest, const json_t *saved)
{
	const json_t *caller = json_object_get(saved, "caller");

	for (size_t i = 0; i < ARRAY_LEN(texts); i++) {
		const char *text = json_string_value(json_object_get(saved, texts[i].key));

		*(char **)((char *)guest + texts[i].offset) = text ? text_copy(text) : NULL;
	}
	json_each_item(json_object_get(saved, "channels"), i, channel)
		guest_add_channel(guest, json_get_text(channel, "kind"),
				  json_get_text(channel, "device"));
	json_to_names(json_object_get(saved, "link_prefixes"), &guest->link_prefixes);
	json_to_names(json_object_get(saved, "live_definitions"), &guest->live_definitions);
	guest->labels = json_incref(json_object_get(saved, "labels"));
	guest->paused_for_backup = json_get_flag(saved, "paused_for_backup");
	guest->caller_pid = json_get_count(caller, "pid");
	guest->caller_start = json_get_count(caller, "start");
}

void guest_free(struct guest_description *guest)
{
	for (size_t i = 0; i < ARRAY_LEN(texts); i++)
		mem_release((char *)guest + texts[i].offset);
	for (size_t i = 0; i < guest->channel_count; i++) {
		free(guest->channels[i].kind);
		free(guest->channels[i].device);
	}
	free(guest->channels);
	json_decref(guest->labels);
	names_free(&guest->link_prefixes);
	names_free(&guest->live_definitions);
}
