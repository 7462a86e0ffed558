// What the system knows of its users and their settings.
#pragma once

#include "platform/platform.h"

namespace briskfs::platform {

// Empty if there is no such user, and always on Windows.
Path home_directory_of(const Char* user);

// Tells an empty environment variable from one that is unset.
bool is_in_environment(const Char* name);

}  // namespace briskfs::platform
