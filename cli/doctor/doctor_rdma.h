/* The part of `shunt doctor` that looks at RDMA. */
#pragma once

#include "config/configuration.h"

/* Prints its findings. True, with one of them in `served`, if some local address has RDMA. */
bool doctor_rdma(const struct configuration *configuration, union endpoint *served);
