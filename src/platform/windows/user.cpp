#include "platform/user.h"

#include "platform/windows/win32.h"

namespace briskfs::platform {

Path home_directory_of(const Char* /*user*/) { return {}; }

// The size that an empty value needs is that of its NUL.
bool is_in_environment(const Char* name) { return GetEnvironmentVariableW(name, nullptr, 0) != 0; }

}  // namespace briskfs::platform
