// Reads HEAD from a repository that keeps its refs in reftables, and not in a file for each.
#pragma once

#include "core/ignore/reader.h"

namespace briskfs::ignore {

// The ref that HEAD names. Empty if it is detached, or if the tables cannot be understood.
std::string head_in_reftables(const Reader& reader, const Path& git_directory);

}  // namespace briskfs::ignore
