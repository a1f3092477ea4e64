/* Posting a signed JSON text to the receiver in [notify], through the store's confined worker. */
#pragma once

#include "core/config/notify.h"
#include "core/digest.h"

/* The HMAC-SHA256 of a body under the secret in secret_file. Errors have STATUS_USAGE. */
must_check int webhook_sign(const struct notify_settings *settings, const char *body,
			    struct digest *signature, struct err *e);

enum webhook_result {
	WEBHOOK_UNREACHABLE,
	WEBHOOK_REFUSED,
	WEBHOOK_ACCEPTED, /* with a status of 2xx */
};

/* One attempt, which confines the calling process for good. Fills e unless it is accepted. */
enum webhook_result webhook_post(const struct notify_settings *settings, const char *body,
				 const struct digest *signature, struct err *e);
