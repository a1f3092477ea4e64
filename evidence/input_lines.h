/* An input's files of JSON Lines. */
#pragma once

#include "evidence/input_reader.h"

/* Calls visit for each object in a file of JSON Lines. Returns the number of other lines, or -1. */
typedef void input_visitor(void *context, json_t *line);
must_check int input_each_line(const struct input_reader *input, const char *file,
			       input_visitor *visit, void *context, struct err *e);

/* The same, but an unfinished last line is not counted. In a sealed bundle it sets torn. */
must_check int input_each_whole_line(const struct input_reader *input, const char *file,
				     input_visitor *visit, void *context, bool *torn,
				     struct err *e);
