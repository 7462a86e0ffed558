#include "platform/user.h"

#include <pwd.h>

#include <cerrno>
#include <cstdlib>

namespace briskfs::platform {

Path home_directory_of(const Char* user) {
    constexpr std::size_t largest_record = std::size_t{1} << 20U;
    for (std::size_t size = 4096; size <= largest_record; size *= 2) {
        std::vector<char> buffer(size);
        passwd record{};
        passwd* found = nullptr;
        if (getpwnam_r(user, &record, buffer.data(), buffer.size(), &found) != ERANGE) {
            return found == nullptr || found->pw_dir == nullptr ? "" : found->pw_dir;
        }
    }
    return {};
}

bool is_in_environment(const Char* name) { return std::getenv(name) != nullptr; }

}  // namespace briskfs::platform
