/* The format of the file that Java's com.sun.sdp.conf names. */
#pragma once

#include "config/text_file.h"

/* Adds the rules of such a file, looking host names up, and tells every problem that it finds. */
void java_conf_parse(struct configuration *configuration, const struct text_file *file);
