/* The HTTP status codes that this program treats apart, or sends. */
#pragma once

enum http_status {
	HTTP_STATUS_SWITCHING_PROTOCOLS = 101,
	HTTP_STATUS_OK = 200,
	HTTP_STATUS_NO_CONTENT = 204,
	HTTP_STATUS_PARTIAL_CONTENT = 206,
	HTTP_STATUS_NOT_MODIFIED = 304,
	HTTP_STATUS_BAD_REQUEST = 400,
	HTTP_STATUS_FORBIDDEN = 403,
	HTTP_STATUS_REQUEST_TIMEOUT = 408,
	HTTP_STATUS_BAD_GATEWAY = 502,
	HTTP_STATUS_GATEWAY_TIMEOUT = 504,
};

/* The reason phrase of a status that the gateway sends. */
static inline const char *http_status_str(enum http_status status)
{
	switch (status) {
	case HTTP_STATUS_OK:
		return "OK";
	case HTTP_STATUS_NO_CONTENT:
		return "No Content";
	case HTTP_STATUS_BAD_REQUEST:
		return "Bad Request";
	case HTTP_STATUS_FORBIDDEN:
		return "Forbidden";
	case HTTP_STATUS_REQUEST_TIMEOUT:
		return "Request Timeout";
	case HTTP_STATUS_BAD_GATEWAY:
		return "Bad Gateway";
	case HTTP_STATUS_GATEWAY_TIMEOUT:
		return "Gateway Timeout";
	default:
		return "";
	}
}
