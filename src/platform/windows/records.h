// Parses the buffers that directory and reparse queries fill. A file server writes these bytes,
// so no offset in them is trusted.
#pragma once

#include <span>

#include "platform/windows/win32.h"

namespace briskfs::platform {

// Appends the entries of one buffer. `kind` is FileIdExtdDirectoryInfo, FileIdBothDirectoryInfo
// or FileFullDirectoryInfo.
Error parse_listing(std::span<const std::byte> buffer, FILE_INFO_BY_HANDLE_CLASS kind,
                    std::uint64_t volume, Entries& entries);

// The target of a symlink or a junction, from the answer to FSCTL_GET_REPARSE_POINT.
Result<Path> parse_reparse_point(std::span<const std::byte> buffer);

}  // namespace briskfs::platform
