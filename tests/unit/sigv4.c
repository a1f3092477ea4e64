/* The examples that AWS publishes for Signature Version 4, with their dummy secrets. */
#include "upload/s3/sigv4.h"

#include "core/clock.h"
#include "core/digest.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "tests/unit/unit.h"

static void check(struct signing signing, const char *time, json_t *query, json_t *headers,
		  const char *payload, const char *expected)
{
	scoped_free char *encoded = sigv4_query(query);

	assert_true(clock_parse(time, &signing.now));
	sigv4_sign(&signing, encoded, headers, payload);
	assert_string_equal(strrchr(json_get_text(headers, "authorization"), '=') + 1, expected);
	json_decref(query);
	json_decref(headers);
}

static void check_s3(const char *method, const char *key, const char *body, json_t *query,
		     json_t *headers, const char *expected)
{
	char id[] = "id";
	char secret[] = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY";
	const struct credentials credentials = { id, secret, NULL };
	const struct digest payload = digest_of(body, strlen(body));
	scoped_free char *path = sigv4_encode(key, true);

	json_merge(headers, json_build("{ss ss}", "host", "examplebucket.s3.amazonaws.com",
				       "x-amz-content-sha256", payload.hex));
	check((struct signing){ &credentials, "us-east-1", "s3", 0, method, path },
	      "2013-05-24T00:00:00Z", query, headers, payload.hex, expected);
}

TEST(objects_and_buckets)
{
	check_s3("GET", "/test.txt", "", NULL, json_build("{ss}", "range", "bytes=0-9"),
		 "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
	check_s3("PUT", "/test$file.text", "Welcome to Amazon S3.", NULL,
		 json_build("{ss ss}", "date", "Fri, 24 May 2013 00:00:00 GMT",
			    "x-amz-storage-class", "REDUCED_REDUNDANCY"),
		 "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
	check_s3("GET", "/", "", json_build("{ss}", "lifecycle", ""), json_build("{}"),
		 "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
	check_s3("GET", "/", "", json_build("{ss ss}", "prefix", "J", "max-keys", "2"),
		 json_build("{}"),
		 "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

TEST(a_query_sorts_by_encoded_name)
{
	char id[] = "AKIDEXAMPLE";
	char secret[] = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
	const struct credentials credentials = { id, secret, NULL };

	check((struct signing){ &credentials, "us-east-1", "service", 0, "GET", "/" },
	      "2015-08-30T12:36:00Z",
	      json_build("{ss ss ss}", "Param-3", "Value3", "Param", "Value2", "\xe1\x88\xb4",
			 "Value1"),
	      json_build("{ss}", "host", "example.amazonaws.com"), digest_of("", 0).hex,
	      "371d3713e185cc334048618a97f809c9ffe339c62934c032af5a0e595648fcac");
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(objects_and_buckets),
					    cmocka_unit_test(a_query_sorts_by_encoded_name) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
