/* error_group.h: which dead items a person would say have died of the same cause. */
#pragma once

#include "store/error_groups.h"

/* What errors of one kind share: the start of the first line, with # for each word that has a
 * digit, since those are ids, times and sizes. A line number and a status stay as they are. */
void error_group_of(struct bytes message, char group[ERROR_GROUP_SIZE]);
