/* An input's files of JSON Lines. */
#pragma once

#include "evidence/input_reader.h"

typedef void input_visitor(void *context, json_t *line);

/*
 * Calls visit for each object in a file of JSON Lines. Returns the number of other lines, or -1.
 * In a sealed bundle an unfinished last line is one of those, or sets torn if that is not NULL.
 */
must_check int input_each_line(const struct input_reader *input, const char *file,
			       input_visitor *visit, void *context, bool *torn, struct err *e);
