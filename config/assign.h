/* Reads the value of a setting, wherever it was written. */
#pragma once

#include "config/configuration.h"

/* Gives a setting the value that `text` spells, or tells the problem and returns false. */
bool assign_setting(struct configuration *configuration, enum setting_id id, struct word text,
                    struct place place);
