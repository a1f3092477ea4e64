#include "decode/observer.h"

#include "core/text.h"

void shown_bytes(struct shown *out, struct cursor bytes)
{
	const struct cursor part = cursor_take_some(&bytes, SHOWN_BYTES_MAX);
	const size_t len = text_escape_into(out->text, part.at, part.left, "");

	text_put(out->text + len, sizeof(out->text) - len, "%s", bytes.left ? "..." : "");
}

void shown_host(struct shown *out, struct cursor authority)
{
	shown_bytes(out, authority);

	char *host = text_trim(strrchr(out->text, '@') ? strrchr(out->text, '@') + 1 : out->text);
	char *colon = strrchr(host, ':');

	if (*host == '[' && strchr(host, ']'))
		*strchr(++host, ']') = '\0';
	else if (colon && colon == strchr(host, ':') && !colon[1 + strspn(colon + 1, "0123456789")])
		*colon = '\0';
	if (text_ends(host, ".") && !text_ends(host, ".."))
		host[strlen(host) - 1] = '\0';
	memmove(out->text, text_lower(host), strlen(host) + 1);
}
