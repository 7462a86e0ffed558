#include "core/ignore/environment.h"

#include <charconv>

#include "core/ignore/text.h"
#include "platform/user.h"

namespace briskfs::ignore {
namespace {

constexpr char list_separator = platform::is_windows ? ';' : ':';

Path variable(const std::string& name) { return platform::environment(ascii_path(name).c_str()); }

bool is_set(const std::string& name) {
    return platform::is_in_environment(ascii_path(name).c_str());
}

bool is_on(const std::string& name) {
    return parse_boolean(to_bytes(variable(name))).value_or(false);
}

Path below(const Path& directory, std::string_view path) {
    return directory.empty() ? Path() : join(directory, ascii_path(path));
}

Path first_of(const Path& preferred, const Path& fallback) {
    return preferred.empty() ? fallback : preferred;
}

bool is_a(platform::Type type, const Path& path) {
    const auto facts = platform::Directory().examine(path.c_str(), platform::Follow::yes,
                                                     platform::Detail::identity);
    return !facts.error && platform::type_of(facts.value.mode) == type;
}

// The directory above the one that holds the first git on PATH, or else where git usually is.
Path installation(const Path& search_path) {
    const std::string list = to_bytes(search_path);
    for (std::string_view rest = list; !rest.empty();) {
        const Path directory = to_path(take_until(rest, list_separator));
        if (platform::is_absolute(directory) &&
            is_a(platform::Type::regular,
                 below(directory, platform::is_windows ? "git.exe" : "git"))) {
            return platform::real_path(below(directory, "..").c_str()).value;
        }
    }
    return platform::is_windows ? below(variable("ProgramFiles"), "Git") : ascii_path("/usr");
}

// Git from Homebrew or conda has its own. That in /usr, or a wrapper in ~/bin, reads the usual one.
Path system_config(const Path& search_path) {
    Path own = below(installation(search_path), "etc/gitconfig");
    if (is_a(platform::Type::regular, own)) {
        return own;
    }
    return platform::is_windows ? below(variable("ProgramFiles"), "Git/etc/gitconfig")
                                : ascii_path("/etc/gitconfig");
}

// Returns the name of a variable that is malformed or missing, if there is one.
std::string add_counted_settings(std::vector<Setting>& settings) {
    const std::string text = to_bytes(variable("GIT_CONFIG_COUNT"));
    const char* const end = text.data() + text.size();
    std::size_t count = 0;
    const auto parsed = std::from_chars(text.data(), end, count);
    if (!text.empty() && (parsed.ec != std::errc() || parsed.ptr != end)) {
        return "GIT_CONFIG_COUNT";
    }
    for (std::size_t index = 0; index < count; ++index) {
        std::string key = "GIT_CONFIG_KEY_" + std::to_string(index);
        std::string value = "GIT_CONFIG_VALUE_" + std::to_string(index);
        if (variable(key).empty()) {
            return key;
        }
        // Windows programs, Python among them, remove a variable when they set it to nothing.
        if (!platform::is_windows && !is_set(value)) {
            return value;
        }
        settings.push_back({canonical_key(to_bytes(variable(key))), to_bytes(variable(value))});
    }
    return {};
}

std::vector<Path> ceilings_in_environment() {
    const std::string list = to_bytes(variable("GIT_CEILING_DIRECTORIES"));
    std::vector<Path> ceilings;
    bool resolves_links = true;  // Until an empty item.
    for (std::string_view rest = list; !rest.empty();) {
        const Path path = to_path(take_until(rest, list_separator));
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
    result.search_path = variable("PATH");

    if (!is_on("GIT_CONFIG_NOSYSTEM")) {
        result.config_files.push_back(is_set("GIT_CONFIG_SYSTEM")
                                          ? variable("GIT_CONFIG_SYSTEM")
                                          : system_config(result.search_path));
    }
    if (is_set("GIT_CONFIG_GLOBAL")) {
        result.config_files.push_back(variable("GIT_CONFIG_GLOBAL"));
    } else {
        result.config_files.push_back(below(config_home, "git/config"));
        result.config_files.push_back(below(result.home, ".gitconfig"));
    }
    std::erase(result.config_files, Path());

    result.bad_variable = ascii_path(add_counted_settings(result.overrides));
    for (Setting& setting : parse_parameters(to_bytes(variable("GIT_CONFIG_PARAMETERS")))) {
        result.overrides.push_back(std::move(setting));
    }
    result.ceilings = ceilings_in_environment();
    result.crosses_filesystems = is_on("GIT_DISCOVERY_ACROSS_FILESYSTEM");
    return result;
}

std::optional<Path> Environment::expand(std::string_view path) const {
    if (take_prefix(path, "%(prefix)/")) {
        const Path top = installation(search_path);
        Path rest = to_path(path);
        if (!rest.empty() && platform::is_separator(rest.front())) {
            return rest;
        }
        return join(platform::is_windows ? below(top, "mingw64") : top, rest);
    }
    if (!take_prefix(path, "~")) {
        return to_path(path);
    }
    const std::string_view user = path.substr(0, path.find('/'));
    const Path start = user.empty() ? home : platform::home_directory_of(to_path(user).c_str());
    if (start.empty()) {
        return std::nullopt;
    }
    return start + to_path(path.substr(user.size()));
}

}  // namespace briskfs::ignore
