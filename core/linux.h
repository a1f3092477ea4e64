/* Numbers of the kernel's that its headers do not give us. */
#pragma once

/* Newer than Debian 12's. */
#define ATTACH_TCX_INGRESS ((enum bpf_attach_type)46)

/* The same in every network namespace. */
#define LOOPBACK_INDEX 1
