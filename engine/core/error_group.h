/* error_group.h: which dead items a person would say have died of the same cause. */
#pragma once

#include "store/error_groups.h"

/* What errors of one kind share: the start of the first line, with # for each id, number, address,
 * path and quoted value. A line number, a status and a name from the program stay as they are. */
void error_group_of(struct bytes message, char group[ERROR_GROUP_SIZE]);
