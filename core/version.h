/* The release, as --version and every manifest give it. */
#pragma once

#define TAPWITNESS_VERSION "0.1.0"
