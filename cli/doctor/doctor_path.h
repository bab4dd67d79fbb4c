/* The traffic class, MTU and GID type that connections on one local address get. */
#pragma once

#include "config/configuration.h"
#include "rdma/survey.h"

void doctor_path(const struct configuration *configuration, const struct survey_path *path,
                 const char *interface);
