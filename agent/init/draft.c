#include "agent/init/draft.h"

#include "agent/hypervisor/hook.h"
#include "core/buffer.h"
#include "core/config/ini.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "firewall/host_prefixes.h"
#include "firewall/policy/needs.h"

static struct nic_spec spec_of(const struct surveyed_nic *nic)
{
	struct nic_spec spec = {
		.has_mac = nic->has_mac,
		.mac = nic->mac,
		.ips = nic->ips,
		.ip_from_dhcp = nic->dhcp.certainty && !ip_list_has_family(&nic->ips, IP_V4),
	};

	TEXT_PUT(spec.name, "%s", nic->link);
	return spec;
}

static char *write_section(struct survey *survey, const char *policy_name)
{
	const char *quote = name_is_valid(survey->title) ? "" : "\"";
	const struct nic_spec first = spec_of(&survey->nics[0]);
	struct buffer text = { 0 };

	buffer_format(&text, "[guest %s%s%s]\npolicy = %s\n", quote, survey->title, quote,
		      policy_name);
	if (first.ip_from_dhcp) {
		buffer_text(&text, "ip = dhcp\n");
		names_add(&survey->warnings,
			  "it is taken to use DHCP; if its address is set inside it, give --ip");
	}
	for (size_t i = 0; i < first.ips.count; i++)
		buffer_format(&text, "ip = %s\n", ip_format(&first.ips.items[i]).text);
	for (size_t i = 1; i < survey->nic_count; i++) {
		const struct nic_spec further = spec_of(&survey->nics[i]);
		scoped_free char *line = nic_spec_format(&further);

		if (nic_spec_has_ip(&further))
			buffer_format(&text, "interface = %s\n", line);
	}
	return buffer_take(&text);
}

static const struct found_ip *found_for(const struct surveyed_nic *nic, enum need need,
					size_t *count)
{
	*count = need == NEED_RESOLVER ? SURVEY_RESOLVERS_MAX : 1;
	if (need == NEED_RESOLVER)
		return nic->resolvers;
	return need == NEED_DHCP ? &nic->dhcp : &nic->router;
}

/* One line for each address that any NIC has for it, or "none". */
static void write_need(struct buffer *text, struct survey *survey, enum need need)
{
	const char *key = need_key(need);
	scoped_prefixes struct prefixes written = { 0 };

	for (size_t i = 0; i < survey->nic_count; i++) {
		size_t count;
		const struct found_ip *all = found_for(&survey->nics[i], need, &count);

		for (const struct found_ip *found = all; found < all + count; found++) {
			const struct address_text address = ip_format(&found->ip);

			if (!found->certainty || prefixes_contain(&written, &found->ip))
				continue;
			prefixes_add(&written, prefix_single(&found->ip));
			buffer_format(text, "%s = %s", key, address.text);
			if (found->certainty == CERTAINTY_GUESSED) {
				buffer_format(text, "  # a guess: %s", found->reason);
				names_format(&survey->warnings,
					     "%s = %s is a guess: %s; if it is wrong, give --%s",
					     key, address.text, found->reason, key);
			}
			buffer_text(text, "\n");
		}
	}
	if (!written.count)
		buffer_format(text, "%s = none\n", key);
}

static void write_gateway(struct buffer *text, struct survey *survey, enum policy_mode mode)
{
	const struct surveyed_nic *nic = &survey->nics[0];

	if (nic->dhcp.certainty)
		write_need(text, survey, NEED_DHCP);
	buffer_format(text, "\n[gateway]\nlisten = %s\n", ip_format(&nic->host.ip).text);
	if (!nic->dhcp.certainty)
		buffer_text(text, "dhcp = on\n");
	if (mode == MODE_CONTROLLED)
		buffer_text(text, "transparent = on\n"
				  "# The guest reaches only the names that you list here.\n"
				  "#read = deb.debian.org\n#write = git.example\n");
}

static char *write_policy(struct survey *survey, enum policy_mode mode,
			  const struct prefixes *ssh_from)
{
	struct buffer text = { 0 };

	buffer_format(&text, "[egress]\nmode = %s\n", policy_mode_name(mode));
	if (policy_mode_has_gateway(mode)) {
		write_gateway(&text, survey, mode);
	} else {
		write_need(&text, survey, NEED_DHCP);
		write_need(&text, survey, NEED_ROUTER);
	}
	if (mode == MODE_INTERNET)
		write_need(&text, survey, NEED_RESOLVER);
	if (ssh_from->count)
		buffer_text(&text, "\n[inbound]\n");
	for (size_t i = 0; i < ssh_from->count; i++)
		buffer_format(&text, "allow = tcp %s:22 label=ssh\n",
			      prefix_format(&ssh_from->items[i]).text);
	buffer_text(&text, "\n# What Debian asks for by itself raises no flag.\n"
			   "[expected]\nbuiltin = debian\n");
	return buffer_take(&text);
}

static int check_heading(void *context, const struct ini_entry *entry, struct err *e)
{
	const struct draft *draft = context;

	return text_equal(entry->argument, draft->title) ? 0 : err_set(e, 0, "it is another name");
}

static int read_back(struct draft *draft, struct err *e)
{
	scoped_json json_t *resolved = json_build("{}");
	scoped_json json_t *lists = json_build("{}");
	const struct policy_source source = { draft->policy_path, draft->policy,
					      strlen(draft->policy), resolved, .lists = lists };
	scoped_prefixes struct prefixes host = { 0 };
	scoped_policy struct policy policy = { 0 };

	/* As a glob, the name would take in other guests too. */
	if (strpbrk(draft->title, "*?[\\") ||
	    ini_visit("", draft->section, strlen(draft->section), check_heading, draft, e) < 0)
		return err_usage(e, "the name '%s' cannot head a section; rename the guest",
				 draft->title);
	if (host_prefixes(&host, e) < 0)
		return -1;
	if (policy_load(&policy, &source, &host, e) < 0)
		return err_wrap(e, "these addresses make no policy, so nothing was written");
	return 0;
}

int draft_make(struct draft *draft, struct survey *survey, enum policy_mode mode,
	       const struct prefixes *ssh_from, const struct config *config, struct err *e)
{
	char name[NAME_LEN_MAX + 1];

	hook_name_of(survey->title, name);
	scoped_free char *policy_name = text_format("%s.policy", name);

	*draft = (struct draft){ survey->title, write_section(survey, policy_name),
				 io_absolute(config->folder, policy_name),
				 write_policy(survey, mode, ssh_from) };
	return read_back(draft, e);
}

void draft_free(struct draft *draft)
{
	free(draft->section);
	free(draft->policy_path);
	free(draft->policy);
}
