// The configuration is read once, in order. Only a condition on the URLs of remotes can depend on
// what comes later. At the first such one, a second `Loader` reads everything just for those URLs.
#include "core/ignore/config.h"

#include <utility>

#include "core/ignore/pattern_tree.h"
#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

constexpr int deepest_include = 10;  // As in git.
constexpr int most_includes = 100;   // Or ten files could include each other billions of times.
constexpr std::size_t most_url_comparisons = 10'000;

// What stands between `start` and `end`, if `key` has both.
std::optional<std::string_view> subsection(std::string_view key, std::string_view start,
                                           std::string_view end) {
    if (!take_prefix(key, start) || !key.ends_with(end)) {
        return std::nullopt;
    }
    return key.substr(0, key.size() - end.size());
}

// Where a setting was found.
struct Source {
    Path file;  // Empty for the environment.
    int depth = 0;
    bool depends_on_urls = false;  // It was included, perhaps indirectly, by a condition on them.
    bool has_format = false;       // It is the repository's "config", which has the extensions.
};

class Loader {
public:
    enum class Goal : bool { settings, urls };

    Loader(const Site& site, Goal goal)
        : site_(site), goal_(goal), conditions_(site),
          config_{site.environment.default_excludes_file} {}

    Config load() {
        for (const Path& file : site_.environment.config_files) {
            load_file({file}, Origin::user);
        }
        if (const auto& repository = site_.repository) {
            load_file({.file = join(repository->common_directory, ascii_path("config")),
                       .has_format = true},
                      Origin::repository);
            if (has_version_ && has_worktree_config_) {
                load_file({join(repository->git_directory, ascii_path("config.worktree"))},
                          Origin::repository);
            }
        }
        if (!site_.environment.bad_variable.empty()) {
            reject_variable(site_.environment.bad_variable);
        }
        for (const Setting& setting : site_.environment.overrides) {
            if (!apply(setting, {})) {
                reject_variable(to_path(setting.key));
            }
        }
        return config_;
    }

private:
    void load_file(const Source& source, Origin origin) {
        const auto take = [&](const Setting& setting) { return apply(setting, source); };
        if (!parse_config(site_.reader.read(source.file, origin), take)) {
            site_.reader.reject(source.file, Failure::Kind::bad_git_config);
            includes_ = most_includes + 1;  // So that a cycle is reported once.
        }
    }

    void reject_variable(const Path& name) const {
        site_.reader.failures.push_back(
            {platform::error_for(platform::Cause::invalid), name, Failure::Kind::bad_git_config});
    }

    // Returns false for a setting that git would refuse.
    bool apply(const Setting& setting, const Source& source) {
        const auto& [key, value] = setting;
        const std::optional<bool> flag = value ? parse_boolean(*value) : true;
        if (key == "core.ignorecase") {
            config_.letter_case = flag.value_or(false) ? Case::ignored : Case::exact;
            return flag.has_value();
        }
        if (key == "core.excludesfile") {
            return value && set_excludes_file(*value);
        }
        if (source.has_format && key == "extensions.worktreeconfig") {
            has_worktree_config_ = flag.value_or(false);
            return flag.has_value();
        }
        has_version_ = has_version_ || (source.has_format && key == "core.repositoryformatversion");
        if (subsection(key, "remote.", ".url")) {
            if (goal_ == Goal::urls && value) {
                urls_.push_back(*value);
            }
            return !source.depends_on_urls;
        }
        return includes_ > most_includes || follow(setting, source);
    }

    bool set_excludes_file(std::string_view value) {
        const bool is_optional = take_prefix(value, ":(optional)");
        const std::optional<Path> path = site_.environment.expand(value);
        if (path) {
            // As if the variable were set nowhere, so an earlier value does not come back.
            const bool is_unset = is_optional && !exists(*path);
            config_.excludes_file = is_unset ? site_.environment.default_excludes_file : *path;
        }
        return path.has_value();
    }

    [[nodiscard]] bool exists(const Path& path) const {
        return !path.empty() && site_.reader.type_of(path) != platform::Type::unknown;
    }

    // Loads the file that `setting` names, if it is an include whose condition holds.
    bool follow(const Setting& setting, const Source& source) {
        bool depends_on_urls = source.depends_on_urls;
        if (auto condition = subsection(setting.key, "includeif.", ".path")) {
            if (take_prefix(*condition, "hasconfig:remote.*.url:")) {
                depends_on_urls = true;
                if (goal_ == Goal::urls || !has_url(*condition)) {
                    return url_comparisons_ <= most_url_comparisons;
                }
            } else if (!conditions_.holds(*condition, source.file)) {
                return true;
            }
        } else if (setting.key != "include.path") {
            return true;
        }
        const auto path = setting.value ? site_.environment.expand(*setting.value) : std::nullopt;
        if (!path || ++includes_ > most_includes) {
            return false;
        }
        if (source.file.empty() && resolve(ascii_path("."), *path) != *path) {
            return false;  // There is no file for it to be relative to.
        }
        const Path file = resolve(split(source.file).prefix, *path);
        if (source.depth == deepest_include) {
            return !exists(file);
        }
        load_file({file, source.depth + 1, depends_on_urls}, Origin::repository);
        return true;
    }

    bool has_url(std::string_view pattern) {
        if (!std::exchange(has_urls_, true)) {
            std::vector<Failure> failures;  // This loader meets and reports the same ones.
            const Reader reader{site_.reader.directory, site_.reader.prefix, failures};
            const Site site{reader, site_.environment, site_.repository, site_.spelling};
            Loader ahead(site, Goal::urls);
            ahead.load();
            urls_ = std::move(ahead.urls_);
        }
        url_comparisons_ += urls_.size();
        return url_comparisons_ <= most_url_comparisons &&
               std::ranges::any_of(urls_, [&](const std::string& url) {
                   return path_matches(pattern, url, Case::exact);
               });
    }

    const Site& site_;
    Goal goal_;
    Conditions conditions_;
    Config config_;
    bool has_version_ = false;  // Without one, git takes no notice of extensions.
    bool has_worktree_config_ = false;
    int includes_ = 0;
    bool has_urls_ = false;
    std::vector<std::string> urls_;
    std::size_t url_comparisons_ = 0;
};

}  // namespace

Config load_config(const Site& site) { return Loader(site, Loader::Goal::settings).load(); }

}  // namespace briskfs::ignore
