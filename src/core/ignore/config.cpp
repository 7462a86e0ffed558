#include "core/ignore/config.h"

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

constexpr int deepest_include = 10;  // As in git.
constexpr int most_includes = 100;   // Or ten files could include each other billions of times.

bool take_prefix(std::string_view& text, std::string_view prefix) {
    const bool found = text.starts_with(prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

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

// In a condition, a final slash stands for everything below.
bool matches(std::string pattern, std::string_view text, Case letter_case) {
    pattern += pattern.ends_with('/') ? "**" : "";
    const auto glob = Glob::compile(pattern, letter_case);
    return glob && glob->matches(text);
}

class Loader {
public:
    Loader(const Reader& reader, const Environment& environment,
           const std::optional<Repository>& repository)
        : reader_(reader), environment_(environment), repository_(repository),
          config_{environment.default_excludes_file} {}

    Config load() {
        for (const Path& file : environment_.config_files) {
            load_file(file, Origin::user, 0);
        }
        if (repository_) {
            has_worktree_config_ = false;  // Only the repository can turn it on.
            load_file(join(repository_->common_directory, ascii_path("config")), Origin::repository,
                      0);
            if (has_worktree_config_) {
                load_file(join(repository_->git_directory, ascii_path("config.worktree")),
                          Origin::repository, 0);
            }
        }
        for (const Setting& setting : environment_.overrides) {
            if (!apply(setting, {}, 0)) {
                reader_.failures.push_back({platform::error_for(platform::Cause::invalid),
                                            to_path(setting.key), Failure::Kind::bad_git_config});
            }
        }
        return config_;
    }

private:
    void load_file(const Path& file, Origin origin, int depth) {
        const auto take = [&](const Setting& setting) { return apply(setting, file, depth); };
        if (!parse_config(reader_.read(file, origin), take)) {
            reader_.reject(file, Failure::Kind::bad_git_config);
            includes_ = most_includes + 1;  // So that a cycle is reported once.
        }
    }

    // Returns false for a setting that git would refuse.
    bool apply(const Setting& setting, const Path& file, int depth) {
        const auto& [key, value] = setting;
        const std::optional<bool> flag = value ? parse_boolean(*value) : true;
        if (key == "core.ignorecase") {
            config_.letter_case = flag.value_or(false) ? Case::ignored : Case::exact;
            return flag.has_value();
        }
        if (key == "core.excludesfile") {
            config_.excludes_file = expand(value.value_or(""));
            return value.has_value();
        }
        if (key == "extensions.worktreeconfig") {
            has_worktree_config_ = flag.value_or(false);
        } else if (includes_ <= most_includes && is_active_include(key, file)) {
            if (!value || depth == deepest_include || ++includes_ > most_includes) {
                return false;
            }
            load_file(resolve(split(file).prefix, expand(*value)), Origin::repository, depth + 1);
        }
        return true;
    }

    [[nodiscard]] Path expand(std::string_view path) const {
        if (path == "~" || path.starts_with("~/")) {
            return environment_.home.empty() ? Path() : environment_.home + to_path(path.substr(1));
        }
        return to_path(path);
    }

    [[nodiscard]] std::string real_path(const Path& path) const {
        return to_slashed_bytes(platform::real_path(reader_.full_path(path).c_str()).value);
    }

    [[nodiscard]] bool is_active_include(std::string_view key, const Path& file) const {
        constexpr std::string_view name = ".path";
        if (!repository_ || !key.ends_with(name) || key == "include.path") {
            return key == "include.path";
        }
        key.remove_suffix(name.size());
        if (take_prefix(key, "includeif.onbranch:")) {
            return !repository_->branch.empty() &&
                   matches(std::string(key), repository_->branch, Case::exact);
        }
        const Case letter_case =
            take_prefix(key, "includeif.gitdir/i:") ? Case::ignored : Case::exact;
        if (letter_case == Case::exact && !take_prefix(key, "includeif.gitdir:")) {
            return false;
        }
        return matches(directory_pattern(key, file), real_path(repository_->git_directory),
                       letter_case);
    }

    [[nodiscard]] std::string directory_pattern(std::string_view pattern, const Path& file) const {
        std::string start;
        if (take_prefix(pattern, "~/")) {
            start = escaped(real_path(environment_.home)) + '/';
        } else if (take_prefix(pattern, "./")) {
            const std::string real_file = real_path(file);
            start = escaped(real_file.substr(0, real_file.rfind('/') + 1));
        } else if (!platform::is_absolute(to_path(pattern))) {
            start = "**/";
        }
        return start.append(pattern);
    }

    const Reader& reader_;
    const Environment& environment_;
    const std::optional<Repository>& repository_;
    Config config_;
    bool has_worktree_config_ = false;
    int includes_ = 0;
};

}  // namespace

Config load_config(const Reader& reader, const Environment& environment,
                   const std::optional<Repository>& repository) {
    return Loader(reader, environment, repository).load();
}

}  // namespace briskfs::ignore
