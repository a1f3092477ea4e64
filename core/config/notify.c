#include "core/config/notify.h"

#include <ctype.h>

#include "core/config/origin.h"
#include "core/text.h"

int notify_settings_check(struct notify_settings *settings, struct err *e)
{
	const char *url = settings->url;

	if (!url || !settings->secret_file)
		return err_set(e, 0, "[notify] needs both a url and a secret_file");
	for (const char *at = url; *at; at++) {
		if (!isgraph((unsigned char)*at))
			return err_set(
				e, 0,
				"url has a blank or a letter outside ASCII; write it as %%XX");
	}
	const char *host = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;

	settings->origin = text_format("%.*s", (int)(host - url) + (int)strcspn(host, "/?#"), url);
	if (strchr(settings->origin, '@'))
		return err_set(e, 0,
			       "url takes no user or password; the receiver checks the signature");
	return origin_check(settings->origin, "url", settings->allow_http, e);
}
