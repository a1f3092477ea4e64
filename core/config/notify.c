#include "core/config/notify.h"

#include "core/config/origin.h"

int notify_settings_check(struct notify_settings *settings, struct err *e)
{
	if (!settings->url || !settings->secret_file)
		return err_set(e, 0, "[notify] needs both a url and a secret_file");
	return origin_of_url(settings->url, settings->allow_http, false, &settings->origin, e);
}
