#include "agent/init/survey.h"

#include "core/mem.h"
#include "core/text.h"

struct surveyed_nic *survey_add_nic(struct survey *survey, const char *link, const char *mac,
				    struct err *e)
{
	if (survey->nic_count == SPEC_NICS_MAX) {
		err_usage(e, "%s has more than %d NICs", survey->title, SPEC_NICS_MAX);
		return NULL;
	}
	struct surveyed_nic *nic = &survey->nics[survey->nic_count++];

	TEXT_PUT(nic->link, "%s", link);
	nic->has_mac = mac && *mac;
	if (nic->has_mac && mac_parse(mac, &nic->mac, e) < 0)
		return NULL;
	return nic;
}

bool survey_add_address(struct surveyed_nic *nic, const char *text)
{
	scoped_free char *address = text_format("%.*s", (int)strcspn(text, "/"), text);
	struct ip ip;

	if (!ip_try(address, &ip) || nic->ips.count == SPEC_IPS_MAX)
		return false;
	nic->ips.items[nic->ips.count++] = ip;
	return true;
}

bool survey_state(struct found_ip *found, const char *text)
{
	struct ip ip;

	if (!text || !ip_try(text, &ip) || ip.family != IP_V4)
		return false;
	*found = (struct found_ip){ CERTAINTY_STATED, ip };
	return true;
}

void survey_free(struct survey *survey)
{
	for (size_t i = 0; i < survey->nic_count; i++)
		free(survey->nics[i].taken);
	names_free(&survey->warnings);
}
