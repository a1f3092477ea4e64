/* A bundle's tls.keys. One that has none is like one whose file is empty. */
#pragma once

#include "core/buffer.h"
#include "decode/tls_keys.h"
#include "evidence/input_reader.h"

/* Returns how many lines there was no room for, or -1. */
must_check int key_log_read(const struct input_reader *input, struct tls_keys *keys, struct err *e);

/* Gives its whole lines, some at a time. */
typedef void key_log_visitor(void *context, const struct buffer *lines);
must_check int key_log_each(const struct input_reader *input, key_log_visitor *visit, void *context,
			    struct err *e);
