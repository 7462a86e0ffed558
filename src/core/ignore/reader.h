// Reads git's small files, from one directory of a scan or above it.
#pragma once

#include <string>
#include <vector>

#include "core/base/failure.h"

namespace briskfs::ignore {

inline constexpr std::size_t largest_file = std::size_t{4} << 20U;

// Where a file lives decides how it is opened.
enum class Origin : std::uint8_t {
    work_tree,   // Links are not followed.
    repository,  // Links are followed.
    user,        // The same, and no permission is no failure: HOME may be another user's.
};

// Paths are relative to `directory` unless they are absolute.
struct Reader {
    const platform::Directory& directory;
    PathView prefix;  // Names `directory` in failures.
    std::vector<Failure>& failures;

    // Empty if there is no regular file at `path`, or after a failure.
    [[nodiscard]] std::string read(const Path& path, Origin origin) const;

    // The same, but only the first `length` bytes, of a file of any size.
    [[nodiscard]] std::string read_start(const Path& path, Origin origin, std::size_t length) const;

    // Follows links. Unknown if there is nothing to see.
    [[nodiscard]] platform::Type type_of(const Path& path) const;

    [[nodiscard]] Path full_path(const Path& path) const;
    void reject(const Path& path, Failure::Kind kind) const;
};

// `path` as seen from the directory `base`.
Path resolve(PathView base, PathView path);

}  // namespace briskfs::ignore
