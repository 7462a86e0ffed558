#include "core/ignore/condition.h"

#include "core/ignore/pattern_tree.h"
#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

std::string escaped(std::string_view text) {
    std::string pattern;
    for (const char byte : text) {
        if (byte == '*' || byte == '?' || byte == '[' || byte == '\\') {
            pattern.push_back('\\');
        }
        pattern.push_back(byte);
    }
    return pattern;
}

// A final slash stands for everything below.
bool matches(std::string pattern, std::string_view text, Case letter_case) {
    pattern += pattern.ends_with('/') ? "**" : "";
    return path_matches(pattern, text, letter_case);
}

}  // namespace

bool Conditions::holds(std::string_view condition, const Path& file) {
    if (!site_.repository || condition.find(':') == std::string_view::npos) {
        return false;
    }
    const Repository& repository = *site_.repository;
    std::string_view keyword = take_until(condition, ':');
    if (keyword == "onbranch") {
        if (!branch_) {
            branch_ = current_branch(site_.reader, repository);
        }
        return !branch_->empty() && matches(std::string(condition), *branch_, Case::exact);
    }
    const Case letter_case = keyword.ends_with("/i") ? Case::ignored : Case::exact;
    keyword.remove_suffix(letter_case == Case::ignored ? 2 : 0);
    std::vector<std::string> paths;
    if (keyword == "worktree") {
        paths.push_back(real_path(ascii_path(".")));
    } else if (keyword == "gitdir") {
        paths.push_back(real_path(repository.git_directory));
        if (repository.git_directory ==
            ascii_path(".git")) {  // What a .git file names is resolved.
            paths.push_back(to_slashed_bytes(join(site_.spelling, repository.git_directory)));
        }
    }
    for (const std::string& pattern : patterns_for(condition, file)) {
        for (const std::string& path : paths) {
            if (matches(pattern, path, letter_case)) {
                return true;
            }
        }
    }
    return false;
}

std::string Conditions::real_path(const Path& path) const {
    return to_slashed_bytes(platform::real_path(site_.reader.full_path(path).c_str()).value);
}

// A home directory may be reached through a link too, so "~" gives two.
std::vector<std::string> Conditions::patterns_for(std::string_view pattern,
                                                  const Path& file) const {
    const auto below = [&](std::string_view directory) {
        directory.remove_suffix(directory.ends_with('/') && !pattern.empty() ? 1 : 0);
        return escaped(directory).append(pattern);
    };
    if (pattern.starts_with("./")) {
        if (file.empty()) {
            return {};
        }
        pattern.remove_prefix(1);
        const std::string real_file = real_path(file);
        return {below(real_file.substr(0, real_file.rfind('/')))};
    }
    if (pattern.starts_with('~') || pattern.starts_with("%(prefix)/")) {
        const std::string_view first = pattern.substr(0, pattern.find('/'));
        if (const auto start = site_.environment.expand(std::string(first) + '/')) {
            pattern.remove_prefix(first.size());
            const std::string real = real_path(*start);
            const std::string spelled = below(to_slashed_bytes(*start));
            return {real.empty() ? spelled : below(real), spelled};
        }
    }
    const bool is_rooted = pattern.starts_with('/') || platform::is_absolute(to_path(pattern));
    return {std::string(is_rooted ? "" : "**/").append(pattern)};
}

}  // namespace briskfs::ignore
