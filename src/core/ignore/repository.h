// Finds git repositories as git does.
#pragma once

#include <optional>

#include "core/ignore/environment.h"
#include "core/ignore/reader.h"

namespace briskfs::ignore {

// Both paths are relative to the top of the work tree, unless they are absolute.
struct Repository {
    Path git_directory;     // Holds HEAD.
    Path common_directory;  // Holds config and info/exclude. Linked work trees share it.
    std::string head;       // The ref that the file HEAD names. Empty if it is detached.
};

// The repository whose work tree starts at the reader's directory, if its .git is a valid one.
std::optional<Repository> repository_at(const Reader& reader);

// Empty if HEAD is detached.
std::string current_branch(const Reader& reader, const Repository& repository);

struct WorkTree {
    Path top;  // A leading part of the prefix that was asked about.
    std::optional<Repository> repository;
};

// The work tree around `prefix`, a real path with a final separator. Without a repository, it
// starts at `prefix`.
WorkTree work_tree_around(const Path& prefix, const Environment& environment,
                          std::vector<Failure>& failures);

}  // namespace briskfs::ignore
