#include "core/config/timestamp.h"

#include "core/config/origin.h"

/* Most authorities speak plain HTTP. They see only a hash, and what they answer is signed. */
int timestamp_settings_check(struct timestamp_settings *settings, struct err *e)
{
	if (!settings->ca_file)
		return err_set(e, 0, "[timestamp] needs a ca_file, with the authority's root");
	return settings->url ? origin_of_url(settings->url, NULL, true, &settings->origin, e) : 0;
}
