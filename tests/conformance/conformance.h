/* All that a file of cases needs. */
#pragma once

#include "tests/conformance/harness/actors.h"
#include "tests/conformance/harness/calls.h"
#include "tests/conformance/harness/sets.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* Above those that a case opens, and below those that Shunt keeps for itself. */
#define UNUSED_FD 90

/*
 * One that Shunt does not know to be harmless, and that does nothing to TCP. SO_TIMESTAMP would not
 * do: it makes the kernel patch its own code, which can crash an emulated guest with two
 * processors.
 */
#define UNKNOWN_OPTION SO_RXQ_OVFL
