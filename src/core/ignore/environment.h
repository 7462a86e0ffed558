// The environment variables that steer git, read once so that no worker calls getenv.
#pragma once

#include <vector>

#include "core/base/path.h"
#include "core/ignore/config_syntax.h"

namespace briskfs::ignore {

struct Environment {
    static Environment capture();

    // A path in git's configuration, with "~", "~user" or "%(prefix)" at its start filled in. None
    // if there is no such home.
    [[nodiscard]] std::optional<Path> expand(std::string_view path) const;

    Path home;
    Path search_path;  // PATH.
    Path default_excludes_file;
    std::vector<Path> config_files;  // The system's and the user's, weakest first.
    std::vector<Setting> overrides;  // From `git -c` and GIT_CONFIG_COUNT.
    Path bad_variable;               // One that git would refuse, if any.
    std::vector<Path> ceilings;      // Prefixes that the search for a repository does not enter.
    bool crosses_filesystems = false;
};

}  // namespace briskfs::ignore
