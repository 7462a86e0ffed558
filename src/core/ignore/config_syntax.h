// The syntax of git's configuration, with no knowledge of what the settings mean.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace briskfs::ignore {

struct Setting {
    std::string key;  // section[.subsection].name: all but the subsection in lower case.
    std::optional<std::string> value;  // None for a name without "=", which means true.
};

// Hands each setting to `take`. Stops and returns false at a syntax error, or when `take` does.
bool parse_config(std::string_view text, const std::function<bool(const Setting&)>& take);

// The shell-quoted list in which git hands its -c options to hooks and aliases.
std::vector<Setting> parse_parameters(std::string_view text);

std::optional<bool> parse_boolean(std::string_view text);
std::string canonical_key(std::string key);

}  // namespace briskfs::ignore
