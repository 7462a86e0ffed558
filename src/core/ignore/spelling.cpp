#include "core/ignore/spelling.h"

namespace briskfs::ignore {
namespace {

bool leads_to(const Path& prefix, const Path& real) {
    return prefix == real || as_prefix(platform::real_path(prefix.c_str()).value) == real;
}

// Takes the last name off a prefix. False at the root.
bool go_up(Path& prefix) {
    const std::size_t length = split(PathView(prefix).substr(0, prefix.size() - 1)).prefix.size();
    if (length != 0) {
        prefix.resize(length);
    }
    return length != 0;
}

}  // namespace

Path spelling_of(const Path& directory, const Path& real) {
    Path prefix;
    if constexpr (platform::is_windows) {
        prefix = as_prefix(absolute_path(directory).value);
    } else {
        // PWD is out of date after a chdir, and then fails the check below.
        const Path whole = platform::is_absolute(directory)
                               ? directory
                               : join(platform::environment(ascii_path("PWD").c_str()), directory);
        prefix.push_back(platform::separator);
        for (const PathView name : components(whole)) {
            if (is_dot_dot(name)) {
                go_up(prefix);
            } else {
                prefix.append(name).push_back(platform::separator);
            }
        }
    }
    if (!prefix.empty() && leads_to(prefix, real)) {
        return prefix;
    }
    const bool may_have_links = !platform::is_windows && !platform::is_absolute(directory);
    const Path absolute = may_have_links ? absolute_path(directory).value : Path();
    return absolute.empty() ? real : spelling_of(absolute, real);
}

Path spelling_above(Path spelling, const Path& real) {
    while (!leads_to(spelling, real)) {
        if (!go_up(spelling)) {
            return real;
        }
    }
    return spelling;
}

}  // namespace briskfs::ignore
