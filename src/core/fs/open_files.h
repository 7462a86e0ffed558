#pragma once

#include "core/base/path.h"

namespace briskfs {

// Whether a descriptor that briskfs does not own refers to this file. The answer is yes where that
// cannot be told, and when more than `most` are open: looking through them would cost too much.
bool is_open_in_program(platform::FileId id, std::size_t most = 512);

}  // namespace briskfs
