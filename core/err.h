/* Errors: a fallible function returns 0 or -1 and fills the caller's struct err. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define must_check __attribute__((warn_unused_result))
#define printf_like(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* In a printf_like function: writes its text into an array, cut to fit. */
#define FORMAT_INTO(array, fmt)                                                                    \
	do {                                                                                       \
		va_list args;                                                                      \
		va_start(args, fmt);                                                               \
		(void)vsnprintf(array, sizeof(array), fmt, args);                                  \
		va_end(args);                                                                      \
	} while (0)

/* The process exit statuses. They are public interface. */
enum status {
	STATUS_OK = 0,
	STATUS_FAILURE = 1,
	STATUS_USAGE = 2,   /* bad usage or configuration */
	STATUS_FINDING = 3, /* a check ran and found something */
	STATUS_LATER = 4,   /* try again later, or could not check */
};

struct err {
	int code;           /* an errno value, or 0 */
	enum status status; /* what the process exits with if this error ends it */
	bool located;       /* the text starts with "file:line:" */
	char text[768];
};

/* For a caller that only wants to know whether it failed. */
#define ERR_IGNORED (&(struct err){ 0 })

/* Formats the text, appends strerror(code) unless code is 0, and returns -1. */
int err_set(struct err *e, int code, const char *fmt, ...) printf_like(3, 4);

/* As err_set, for an error that ends in another status than STATUS_FAILURE. */
int err_as(struct err *e, enum status status, const char *fmt, ...) printf_like(3, 4);
#define err_usage(e, ...) err_as(e, STATUS_USAGE, __VA_ARGS__)

/* Puts "CONTEXT: " before the text of an error that is already set. Returns -1. */
int err_wrap(struct err *e, const char *fmt, ...) printf_like(2, 3);

/* Adds to the text of an error that is already set. Returns -1. */
int err_append(struct err *e, const char *fmt, ...) printf_like(2, 3);

/* Turns an error that is already set into a configuration error at file:line. Returns -1. */
int err_locate(struct err *e, const char *file, unsigned int line);

/* Of two outcomes, the one to exit with: a failure, before a finding, before "later". */
static inline enum status status_worse(enum status a, enum status b)
{
	return a == STATUS_OK || (b != STATUS_OK && b < a) ? b : a;
}
