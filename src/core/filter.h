// Decides which entries a scan leaves out: `exclude` patterns, and what git ignores.
#pragma once

#include <memory>
#include <vector>

#include "core/failure.h"
#include "core/path.h"

namespace briskfs {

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
};

}  // namespace briskfs
