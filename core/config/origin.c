#include "core/config/origin.h"

#include <ctype.h>
#include <strings.h>

#include "core/address.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

#define LABEL_BYTES "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

bool origin_is_label(const char *text)
{
	return isalnum((unsigned char)*text) && strspn(text, LABEL_BYTES) == strlen(text);
}

static const char *authority_of(const char *origin)
{
	return strchr(origin, ':') + strlen("://");
}

static char *host_of(const char *origin)
{
	const char *authority = authority_of(origin);
	const size_t len = *authority == '[' && strchr(authority, ']') ? strcspn(authority, "]") + 1
								       : strcspn(authority, ":");

	return text_format("%.*s", (int)len, authority);
}

static bool is_address(const char *host, struct ip *ip)
{
	return ip_parse(host, ip, ERR_IGNORED) == 0;
}

bool origin_is_loopback(const char *origin)
{
	static const struct ip six = { IP_V6, { [15] = 1 } };
	scoped_free char *host = host_of(origin);
	struct ip ip;

	if (is_address(host, &ip))
		return ip.family == IP_V4 ? ip.bytes[0] == 127 : ip_equal(&ip, &six);
	return text_equal(host, "localhost") || text_ends(host, ".localhost");
}

bool origin_is_address(const char *origin)
{
	scoped_free char *host = host_of(origin);
	struct ip ip;

	return is_address(host, &ip);
}

/* No message repeats it whole, since people put passwords into URLs. */
int origin_check(char *origin, const char *key, const char *allow_http, struct err *e)
{
	uint64_t port;

	text_lower(origin);
	if (!text_starts(origin, "https://") && !text_starts(origin, "http://"))
		return err_set(e, 0, "%s must start with https://", key);
	while (text_ends(authority_of(origin), "/"))
		origin[strlen(origin) - 1] = '\0';
	if (strpbrk(authority_of(origin), "/?#@"))
		return err_set(e, 0,
			       "%s takes only a host and a port; the bucket and the credentials "
			       "have settings of their own",
			       key);
	scoped_free char *host = host_of(origin);
	const char *rest = authority_of(origin) + strlen(host);

	if (!origin_is_label(host) && !origin_is_address(origin))
		return err_set(e, 0, "%s has no valid host name", key);
	if (*rest && (*rest != ':' || units_number(rest + 1, 1, UINT16_MAX, &port, e) < 0))
		return err_set(e, 0, "%s has no valid port", key);
	if (text_equal(rest, text_starts(origin, "https") ? ":443" : ":80"))
		origin[rest - origin] = '\0';
	if (text_starts(origin, "http://") && !origin_is_loopback(origin) &&
	    (!allow_http || strcasecmp(allow_http, host) != 0))
		return err_set(e, 0,
			       "plain HTTP would show the evidence to the network; use "
			       "https://, or write allow_http = %s",
			       host);
	return 0;
}

int origin_of_url(const char *url, const char *allow_http, bool any_http, char **origin,
		  struct err *e)
{
	for (const char *at = url; *at; at++) {
		if (!isgraph((unsigned char)*at))
			return err_set(
				e, 0,
				"url has a blank or a letter outside ASCII; write it as %%XX");
	}
	const char *authority = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;

	*origin = text_format("%.*s", (int)(authority - url) + (int)strcspn(authority, "/?#"), url);
	if (strchr(*origin, '@'))
		return err_set(e, 0, "url takes no user or password");
	scoped_free char *own_host = any_http && authority != url ? host_of(*origin) : NULL;

	return origin_check(*origin, "url", own_host ? own_host : allow_http, e);
}
