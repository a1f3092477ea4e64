/* Expiring the plain files in the operator's samples_dir. Its subfolders and links stay. */
#pragma once

#include "evidence/sweep.h"

/* config_folder is refused as a samples_dir, as are our own folders. */
must_check int samples_expire(struct sweep *sweep, const char *config_folder, struct err *e);
