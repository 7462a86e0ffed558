// Decides which entries a scan leaves out: `exclude` patterns, and what git ignores.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/failure.h"
#include "core/base/path.h"

namespace briskfs {

namespace ignore {
enum class Case : bool;
struct Name;
struct Reader;
struct Repository;
}  // namespace ignore

// The rules in force in one directory. Immutable, so workers share it freely.
class Filter {
public:
    using Pointer = std::shared_ptr<const Filter>;

    // The rules that reach `root` from outside: the patterns, and for `gitignore` the ignore files
    // above it. Null if nothing can ever be left out. `enter` must still be called for the root.
    static Pointer create(const Path& root, const std::vector<Path>& exclude, bool gitignore,
                          std::vector<Failure>& failures);

    // The rules inside `directory`, given those of its parent. `prefix` is the directory's path as
    // the caller spells it, and `relative` its path from the root. Both end in a separator, except
    // that `relative` is empty for the root. `entries` is its whole listing, or null if unknown.
    static Pointer enter(const Pointer& outer, const platform::Directory& directory,
                         PathView prefix, PathView relative, const platform::Entries* entries,
                         std::vector<Failure>& failures);

    // `relative` is as it was for the `enter` that returned this filter.
    [[nodiscard]] bool excludes(PathView relative, PathView name, bool is_directory) const;

private:
    struct Options;
    struct Layer;
    using Layers = std::shared_ptr<const Layer>;

    void start_at(const Path& real_root, std::vector<Failure>& failures);
    void start_work_tree(const ignore::Reader& reader,
                         const std::optional<ignore::Repository>& repository, const Path& spelling);
    [[nodiscard]] bool git_ignores(const ignore::Name& name, bool is_directory) const;

    std::shared_ptr<const Options> options_;  // Null without `gitignore`.
    Layers exclude_;
    Layers git_files_;  // The ignore files in force, strongest first.
    ignore::Case letter_case_{};
    bool root_is_ignored_ = false;
};

}  // namespace briskfs
