#include "core/err.h"

#include <string.h>

int err_set(struct err *e, int code, const char *fmt, ...)
{
	char text[sizeof(e->text)];

	FORMAT_INTO(text, fmt);
	err_as(e, STATUS_FAILURE, "%s%s%s", text, code ? ": " : "", code ? strerror(code) : "");
	e->code = code;
	return -1;
}

int err_as(struct err *e, enum status status, const char *fmt, ...)
{
	struct err made = { .status = status };

	FORMAT_INTO(made.text, fmt);
	*e = made;
	return -1;
}

int err_wrap(struct err *e, const char *fmt, ...)
{
	const struct err inner = *e;
	char context[sizeof(e->text)];

	if (e->located)
		return -1;
	FORMAT_INTO(context, fmt);
	err_as(e, inner.status, "%s: %s", context, inner.text);
	e->code = inner.code;
	return -1;
}

int err_append(struct err *e, const char *fmt, ...)
{
	const size_t len = strlen(e->text);
	char more[sizeof(e->text)];

	FORMAT_INTO(more, fmt);
	const size_t kept = strnlen(more, sizeof(e->text) - len - 1);

	memcpy(e->text + len, more, kept);
	e->text[len + kept] = '\0';
	return -1;
}

int err_locate(struct err *e, const char *file, unsigned int line)
{
	err_wrap(e, "%s:%u", file, line);
	e->status = STATUS_USAGE;
	e->located = true;
	return -1;
}
