/* The path of a URL in one spelling, so that a rule and a server take it for the same thing. */
#pragma once

/*
 * Of a target that starts with a slash, without its query: RFC 3986's normal form, in which "%2F"
 * stays as it is. NULL if a server might still find a way up the tree in it, as in "..%2F", "..;"
 * or "%252e%252e", or if it has a broken escape or a control byte. The caller frees it.
 */
char *url_path_normalise(const char *target);

/* Replaces every whole escape by its byte, in place, but for that of a NUL. Returns text. */
char *url_path_decode(char *text);

/* Takes from a URL or a path, in place, where tokens go: its query, its fragment and its user. */
void url_cut_secrets(char *url);
