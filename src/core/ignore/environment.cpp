#include "core/ignore/environment.h"

#include <charconv>

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

Path variable(const std::string& name) { return platform::environment(ascii_path(name).c_str()); }

bool is_on(const std::string& name) {
    return parse_boolean(to_bytes(variable(name))).value_or(false);
}

Path below(const Path& directory, std::string_view path) {
    return directory.empty() ? Path() : join(directory, ascii_path(path));
}

Path first_of(const Path& preferred, const Path& fallback) {
    return preferred.empty() ? fallback : preferred;
}

std::vector<Setting> overrides_in_environment() {
    const std::string count_text = to_bytes(variable("GIT_CONFIG_COUNT"));
    std::size_t count = 0;
    std::from_chars(count_text.data(), count_text.data() + count_text.size(), count);
    std::vector<Setting> settings;
    for (std::size_t index = 0; index < count; ++index) {
        const Path key = variable("GIT_CONFIG_KEY_" + std::to_string(index));
        if (key.empty()) {
            break;
        }
        settings.push_back({canonical_key(to_bytes(key)),
                            to_bytes(variable("GIT_CONFIG_VALUE_" + std::to_string(index)))});
    }
    for (Setting& setting : parse_parameters(to_bytes(variable("GIT_CONFIG_PARAMETERS")))) {
        settings.push_back(std::move(setting));
    }
    return settings;
}

std::vector<Path> ceilings_in_environment() {
    const std::string list = to_bytes(variable("GIT_CEILING_DIRECTORIES"));
    std::vector<Path> ceilings;
    bool resolves_links = true;  // Until an empty item.
    for (std::string_view rest = list; !rest.empty();) {
        const Path path = to_path(take_until(rest, platform::is_windows ? ';' : ':'));
        resolves_links = resolves_links && !path.empty();
        if (platform::is_absolute(path)) {
            ceilings.push_back(
                as_prefix(resolves_links ? platform::real_path(path.c_str()).value : path));
        }
    }
    return ceilings;
}

}  // namespace

Environment Environment::capture() {
    Environment result;
    result.home =
        first_of(variable("HOME"), platform::is_windows ? variable("USERPROFILE") : Path());
    const Path config_home = first_of(variable("XDG_CONFIG_HOME"), below(result.home, ".config"));
    result.default_excludes_file = below(config_home, "git/ignore");

    if (!is_on("GIT_CONFIG_NOSYSTEM")) {
        const Path usual = platform::is_windows
                               ? below(variable("ProgramFiles"), "Git/etc/gitconfig")
                               : ascii_path("/etc/gitconfig");
        result.config_files.push_back(first_of(variable("GIT_CONFIG_SYSTEM"), usual));
    }
    if (const Path global = variable("GIT_CONFIG_GLOBAL"); !global.empty()) {
        result.config_files.push_back(global);
    } else {
        result.config_files.push_back(below(config_home, "git/config"));
        result.config_files.push_back(below(result.home, ".gitconfig"));
    }
    std::erase(result.config_files, Path());

    result.overrides = overrides_in_environment();
    result.ceilings = ceilings_in_environment();
    result.crosses_filesystems = is_on("GIT_DISCOVERY_ACROSS_FILESYSTEM");
    return result;
}

}  // namespace briskfs::ignore
