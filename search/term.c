#include "search/term.h"

#include <fnmatch.h>
#include <strings.h>

#include "core/amount.h"
#include "core/digest.h"
#include "core/domains.h"
#include "core/mem.h"
#include "core/name.h"
#include "core/prefix.h"
#include "core/text.h"
#include "core/units.h"
#include "decode/observer.h"

#define MD5_LEN 32
#define SHA1_LEN 40
#define COMMUNITY_ID_LEN 30

static char *name_key(const char *name)
{
	const size_t len = strlen(name);
	char *key = mem_zeroed(len + 2, 1);

	key[0] = 'n';
	for (size_t i = 0; i < len; i++)
		key[len - i] = name[i];
	return text_lower(key);
}

static char *address_key(const struct ip *ip)
{
	char hex[2 * sizeof(ip->bytes) + 1];

	text_hex(hex, ip->bytes, ip_size(ip->family));
	return text_format("%c%s", ip->family == IP_V4 ? '4' : '6', hex);
}

/*
 * The scheme and the host have no letter case. The port is left out, since behind a proxy an index
 * does not have it, and so is what the decoder does not keep of a path.
 */
static char *url_key(const char *url)
{
	const char *authority = strstr(url, "://") ? strstr(url, "://") + strlen("://") : url;
	const char *path = authority + strcspn(authority, "/?#");
	const size_t host_len =
		*authority == '[' ? strcspn(authority, "]/?#") : strcspn(authority, ":/?#");
	scoped_free char *origin =
		text_lower(text_format("%.*s", (int)(authority - url) + (int)host_len, url));

	return text_format("u%s%s%.*s", origin, *path == '/' ? "" : "/",
			   (int)amount_min(strcspn(path, "#"), SHOWN_BYTES_MAX), path);
}

char *term_key(const char *kind, const char *value)
{
	static const char *const plain[][2] = { { "sha256", "h" },      { "run", "h" },
						{ "ja4", "j" },         { "label", "l" },
						{ "port", "p" },        { "finding", "f" },
						{ "community_id", "c" } };
	struct ip ip;

	if (text_equal(kind, "name"))
		return name_key(value);
	if (text_equal(kind, "address"))
		return ip_try(value, &ip) ? address_key(&ip) : NULL;
	if (text_equal(kind, "url"))
		return url_key(value);
	for (size_t i = 0; i < ARRAY_LEN(plain); i++) {
		if (text_equal(kind, plain[i][0]))
			return text_format("%s%s", plain[i][1], value);
	}
	return NULL;
}

/* Takes over start. Keys are UTF-8, in which no byte is 0xff. */
static void match_start(struct search_term *term, char *start)
{
	term->low = start;
	term->high = text_format("%s\xff", start);
}

static int match_exactly(struct search_term *term, const char *kind, const char *value)
{
	term->exact = term_key(kind, value);
	return 0;
}

static int match_url(struct search_term *term, const char *url)
{
	/* An index has \xNN for a byte outside ASCII. What was copied from a report already does.
	 */
	scoped_free char *escaped = text_escape(url);
	scoped_free char *shown = text_replace(escaped, "\\\\", "\\");

	match_start(term, url_key(shown));
	/* From inside TLS, an index has no query. */
	if (text_starts(term->low, "uhttps") && strchr(term->low, '?'))
		term->exact = text_format("%.*s", (int)strcspn(term->low, "?"), term->low);
	return 0;
}

static int parse_prefix(const char *text, struct search_term *term, struct err *e)
{
	struct prefix prefix;
	struct ip after;

	if (prefix_parse(text, &prefix, e) < 0)
		return -1;
	term->low = address_key(&prefix.base);
	term->high = prefix_after(&prefix, &after) ? address_key(&after)
						   : text_format("%c\xff", term->low[0]);
	return 0;
}

static int parse_port(const char *text, struct search_term *term, struct err *e)
{
	uint64_t port;

	if (units_number(text + strlen("tcp/"), 0, UINT16_MAX, &port, e) < 0)
		return -1;
	scoped_free char *usual = text_format("%.4s%u", text, (unsigned int)port);

	return match_exactly(term, "port", usual);
}

static int parse_name(char *text, struct search_term *term, struct err *e)
{
	const char *below = text + text_starts(text, "*.");
	const char *name = below + (*below == '.');

	if (*name && text_ends(text, "."))
		text[strlen(text) - 1] = '\0';
	if (!domain_is_valid(name))
		return err_usage(
			e, "it is no name, address, SHA-256, JA4, URL or label; a name outside "
			   "ASCII is written with xn--");
	if (name != below)
		match_start(term, name_key(below));
	return *text == '*' ? 0 : match_exactly(term, "name", name);
}

static int parse_folded(char *text, struct search_term *term, struct err *e)
{
	const size_t len = strlen(text);
	const bool is_hex = strspn(text, TEXT_HEX_DIGITS) == len;

	if (is_hex && len == DIGEST_HEX_LEN)
		return match_exactly(term, "sha256", text);
	if (is_hex && (len == MD5_LEN || len == SHA1_LEN))
		return err_usage(e, "files are indexed by their SHA-256 alone");
	if (text_starts(text, "tcp/") || text_starts(text, "udp/"))
		return parse_port(text, term, e);
	term->is_finding = text_starts(text, "finding:");
	if (term->is_finding)
		return match_exactly(term, "finding", text + strlen("finding:"));
	if (strpbrk(text, ":/") || strspn(text, "0123456789.") == len)
		return parse_prefix(text, term, e);
	return parse_name(text, term, e);
}

static bool is_label(const char *text)
{
	scoped_free char *key = text_format("%.*s", (int)strcspn(text, "="), text);

	return strchr(text, '=') && name_is_valid(key);
}

int term_parse(const char *text, struct search_term *term, struct err *e)
{
	*term = (struct search_term){ text };
	if (!text_is_utf8(text))
		return err_usage(e, "it is not UTF-8 text");
	if (is_label(text))
		return match_exactly(term, "label", text);
	/* As reports write what must not be clicked. */
	scoped_free char *copy = text_replace(text, "[.]", ".");
	char *plain = text_trim(copy);

	if (!*plain)
		return err_usage(e, "it is empty");
	if (strncasecmp(plain, "hxxp", strlen("hxxp")) == 0 && strstr(plain, "://"))
		plain[1] = plain[2] = 't';
	if (strncasecmp(plain, "http://", strlen("http://")) == 0 ||
	    strncasecmp(plain, "https://", strlen("https://")) == 0)
		return match_url(term, plain);
	term->is_community_id = text_starts(plain, "1:") && text_ends(plain, "=") &&
				strlen(plain) == COMMUNITY_ID_LEN;
	if (term->is_community_id)
		return match_exactly(term, "community_id", plain);
	if (fnmatch("[tqd]??[di][0-9][0-9][0-9][0-9]??_????????????_????????????", plain, 0) == 0)
		return match_exactly(term, "ja4", plain);
	return parse_folded(text_lower(plain), term, e);
}

void term_free(struct search_term *term)
{
	free(term->exact);
	free(term->low);
	free(term->high);
}
