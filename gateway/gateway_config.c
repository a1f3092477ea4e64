#include "gateway/gateway_config.h"

#include <errno.h>
#include <string.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/policy/builtin.h"

static json_t *resolvers_to_json(const struct gateway_identity *identity)
{
	scoped_names struct names resolvers = { 0 };

	for (size_t i = 0; i < identity->resolver_count; i++) {
		const struct prefix single = prefix_single(&identity->resolvers[i].ip);

		names_format(&resolvers, "%s:%u", prefix_format(&single).text,
			     (unsigned int)identity->resolvers[i].port);
	}
	return json_names(&resolvers);
}

static json_t *leases_to_json(const struct gateway_config *config)
{
	json_t *list = json_build("[]");

	for (const struct gateway_lease *l = config->leases;
	     l < config->leases + config->lease_count; l++)
		json_push(list,
			  json_build("{ss* ss si}", "mac",
				     l->has_mac ? mac_format(&l->mac, ':').text : NULL, "address",
				     ip_format(&l->address).text, "subnet_len", l->subnet_len));
	return list;
}

static int leases_from_json(struct gateway_config *config, const json_t *list, struct err *e)
{
	for (size_t i = 0; i < json_array_size(list) && i < SPEC_NICS_MAX; i++) {
		const json_t *item = json_array_get(list, i);
		struct gateway_lease *l = &config->leases[config->lease_count++];

		l->has_mac = json_object_get(item, "mac");
		l->subnet_len = (uint8_t)json_get_count(item, "subnet_len");
		if (ip_parse(json_get_text(item, "address"), &l->address, e) < 0 ||
		    (l->has_mac && mac_parse(json_get_text(item, "mac"), &l->mac, e) < 0))
			return -1;
	}
	return 0;
}

static char *copy_member(const json_t *object, const char *key)
{
	return json_object_get(object, key) ? text_copy(json_get_text(object, key)) : NULL;
}

void gateway_config_free(struct gateway_config *config)
{
	prefixes_free(&config->guests);
	free(config->issuer);
	free(config->upstream_ca);
	*config = (struct gateway_config){ 0 };
}

/* A line of JSON, and then the policy's bytes. */
int gateway_config_write(const struct policy_source *source, const struct prefixes *host,
			 const struct gateway_config *config,
			 const struct gateway_identity *identity)
{
	scoped_json json_t *head = json_build(
		"{sO sO so so}", "resolved", source->resolved, "lists", source->lists, "host",
		prefixes_to_json(host), "guests", prefixes_to_json(&config->guests));

	json_merge(head, json_build("{so ss* ss*}", "leases", leases_to_json(config), "issuer",
				    config->issuer, "upstream_ca", config->upstream_ca));
	json_put(head, "resolvers", resolvers_to_json(identity));
	scoped_free char *line = json_line(head);
	scoped_buffer struct buffer all = { 0 };

	buffer_text(&all, line);
	buffer_add(&all, source->text, source->len);
	return io_memory_file(all.data, all.len);
}

int gateway_config_read(int fd, struct policy *policy, struct gateway_config *config, struct err *e)
{
	size_t len;
	scoped_free char *data = io_slurp(fd, GIB, &len);
	char *text = data ? strchr(data, '\n') : NULL;
	scoped_prefixes struct prefixes host = { 0 };
	char path[] = "policy";

	if (!text++)
		return err_set(e, errno, "cannot read the gateway's configuration");
	scoped_json json_t *head = json_loadb(data, (size_t)(text - data), 0, NULL);
	const struct policy_source source = { .path = path,
					      .text = text,
					      .len = len - (size_t)(text - data),
					      .resolved = json_object_get(head, "resolved"),
					      .lists = json_object_get(head, "lists"),
					      .replayed = true };

	if (!head)
		return err_set(e, EBADMSG, "cannot read the gateway's configuration");
	if (prefixes_from_json(&host, json_object_get(head, "host"), e) < 0 ||
	    prefixes_from_json(&config->guests, json_object_get(head, "guests"), e) < 0 ||
	    leases_from_json(config, json_object_get(head, "leases"), e) < 0)
		return -1;
	config->issuer = copy_member(head, "issuer");
	config->upstream_ca = copy_member(head, "upstream_ca");
	if (policy_load(policy, &source, &host, e) < 0)
		return -1;
	/* Its rules let it ask just these, whatever resolv.conf says by now. */
	names_free(&policy->gateway_settings.upstreams);
	json_to_names(json_object_get(head, "resolvers"), &policy->gateway_settings.upstreams);
	return 0;
}

int gateway_config_write_host(const struct prefixes *host)
{
	scoped_json json_t *list = prefixes_to_json(host);
	scoped_free char *line = json_line(list);

	return io_memory_file(line, strlen(line));
}

int gateway_config_read_host(int fd, struct policy *policy, struct err *e)
{
	size_t len;
	scoped_free char *data = io_slurp(fd, GIB, &len);
	scoped_json json_t *list = data ? json_loadb(data, len, 0, NULL) : NULL;
	scoped_prefixes struct prefixes host = { 0 };

	if (!json_is_array(list))
		return err_set(e, data ? EBADMSG : errno, "cannot read the host's addresses");
	if (prefixes_from_json(&host, list, e) < 0)
		return -1;
	builtin_follow_host(policy, &host);
	return 0;
}
