#include <stdio.h>

#include "agent/init/addressing.h"
#include "agent/init/draft_install.h"
#include "agent/init/survey_host.h"
#include "cli/cli.h"
#include "core/log.h"
#include "core/text.h"

static int read_mode(const struct call *call, enum policy_mode *mode, struct err *e)
{
	const char *name = cli_flag(call, "mode");

	*mode = MODE_ISOLATED;
	if (!name)
		return 0;
	for (enum policy_mode known = 0; policy_mode_names[known]; known++) {
		*mode = known;
		if (text_equal(name, policy_mode_name(known)))
			return 0;
	}
	return err_usage(e, "--mode takes isolated, internet, controlled or simulated, not '%.40s'",
			 name);
}

static int read_ssh_sources(const struct call *call, struct prefixes *sources, struct err *e)
{
	for (size_t i = 0; i < call->flag_count; i++) {
		struct prefix source;

		if (!text_equal(call->flags[i].name, "ssh-from"))
			continue;
		if (prefix_parse(call->flags[i].value, &source, e) < 0)
			return err_wrap(e, "--ssh-from");
		if (source.base.family != IP_V4)
			return err_usage(e, "--ssh-from takes an IPv4 address or network");
		prefixes_add(sources, source);
	}
	return 0;
}

static int read_address(const struct call *call, const char *flag, struct found_ip *found,
			struct err *e)
{
	const char *value = cli_flag(call, flag);

	if (value && !survey_state(found, value))
		return err_usage(e, "--%s takes an IPv4 address, not '%.50s'", flag, value);
	return 0;
}

/* The flags speak of the first NIC, and outrank the hypervisor's files. Guesses come last. */
static int complete_survey(const struct call *call, enum policy_mode mode, struct survey *survey,
			   struct err *e)
{
	struct surveyed_nic *nic = &survey->nics[0];
	const struct found_ip told = nic->resolvers[0];
	struct found_ip ip = { 0 };

	if (policy_mode_has_gateway(mode) &&
	    (cli_flag(call, "router") || cli_flag(call, "dhcp") || cli_flag(call, "resolver")))
		return err_usage(e,
				 "in mode %s the host is the router, the resolver and the DHCP "
				 "server; leave out those flags",
				 policy_mode_name(mode));
	if (mode == MODE_ISOLATED && cli_flag(call, "resolver"))
		return err_usage(e, "mode isolated keeps DNS closed; leave out --resolver");
	if (cli_flag(call, "resolver"))
		memset(nic->resolvers, 0, sizeof(nic->resolvers));
	if (read_address(call, "router", &nic->router, e) < 0 ||
	    read_address(call, "dhcp", &nic->dhcp, e) < 0 ||
	    read_address(call, "resolver", &nic->resolvers[0], e) < 0 ||
	    read_address(call, "ip", &ip, e) < 0)
		return -1;
	if (cli_flag(call, "dhcp"))
		nic->is_static = false;
	for (size_t i = 0; i < survey->nic_count; i++)
		survey_guess_servers(&survey->nics[i]);
	if (told.certainty == CERTAINTY_STATED && !ip_equal(&told.ip, &nic->resolvers[0].ip))
		names_format(&survey->warnings,
			     "it is told to use the resolver %s, which is now closed; set %s in "
			     "the guest",
			     ip_format(&told.ip).text, cli_flag(call, "resolver"));
	return ip.certainty ? addressing_set_ip(survey, mode, &ip.ip, &call->config, e) : 0;
}

static int find_guest(struct survey *survey, const struct config *config, struct err *e)
{
	int found = 0;

	if (name_is_valid(survey->title))
		found = survey_proxmox(survey, config, e);
	if (found == 0 && !strchr(survey->title, '/'))
		found = survey_libvirt(survey, config, e);
	if (found < 0)
		return -1;
	if (!found)
		return err_usage(
			e,
			"neither libvirt nor Proxmox has a guest '%.70s' here; give a name "
			"from 'virsh list --all', or a VMID",
			survey->title);
	if (!survey->nic_count)
		return err_usage(e, "%s has no NIC, so there is nothing to contain", survey->title);
	return 0;
}

static void warn(const struct survey *survey, const struct config *config)
{
	const struct config_section *shared = config_guest(config, survey->title);

	for (size_t i = 0; i < survey->warnings.count; i++)
		log_line("%s: %s", survey->title, survey->warnings.items[i]);
	if (shared && !text_equal(shared->name, survey->title))
		log_line("%s: with a section of its own, [guest %s] no longer applies to it",
			 survey->title, shared->name);
}

static int run_doctor(const struct call *call, struct err *e)
{
	scoped_config struct config written;

	if (config_load(&written, call->config.path, e) < 0)
		return -1;
	return verb_doctor.run(&(struct call){ .verb = &verb_doctor,
					       .name = call->name,
					       .config = written,
					       .spool = call->spool },
			       e);
}

static int init(struct call *call, struct err *e)
{
	scoped_survey struct survey survey = { .title = call->name };
	scoped_prefixes struct prefixes ssh_from = { 0 };
	scoped_draft struct draft draft = { 0 };
	enum policy_mode mode;

	if (read_mode(call, &mode, e) < 0 || read_ssh_sources(call, &ssh_from, e) < 0 ||
	    find_guest(&survey, &call->config, e) < 0 ||
	    complete_survey(call, mode, &survey, e) < 0)
		return -1;
	if (addressing_decide(&survey, mode, &call->config, e) < 0 ||
	    draft_make(&draft, &survey, mode, &ssh_from, &call->config, e) < 0)
		return -1;
	warn(&survey, &call->config);
	if (cli_flag(call, "write"))
		return draft_install(&draft, call->config.path, e) < 0 ? -1 : run_doctor(call, e);
	printf("# %s\n%s\n# %s\n%s", call->config.path, draft.section, draft.policy_path,
	       draft.policy);
	return STATUS_OK;
}

const struct verb verb_init = {
	.name = "init",
	.operands = "GUEST",
	.operand_help = OPERANDS({ "GUEST", "a libvirt domain, or a Proxmox VMID" }),
	.summary = "Print a section and a policy that fit a guest",
	.details = "The addresses come from the guest's definition and its network, and a guess is "
		   "marked as one. The flags for addresses speak of its first NIC. With --write it "
		   "exits as doctor does, or 1 if the guest has another section or policy.",
	.flags = FLAGS({ "mode", "MODE", "also internet, controlled or simulated (isolated)" },
		       { "write", NULL, "install the two, and run doctor" },
		       { "ssh-from", "ADDRESS", "let this address or network log in; repeatable" },
		       { "ip", "ADDRESS", "the guest's own address" },
		       { "router", "ADDRESS", "its router" },
		       { "resolver", "ADDRESS", "its resolver" },
		       { "dhcp", "ADDRESS", "its DHCP server" }),
	.guest_name = GUEST_NAME_REQUIRED,
	.run = init,
};
