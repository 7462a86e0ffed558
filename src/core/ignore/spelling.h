// Paths as a shell's `pwd` shows them: absolute, but with the links that led there. A condition in
// git's configuration may name a repository in that way.
#pragma once

#include "core/base/path.h"

namespace briskfs::ignore {

// The prefix that `cd directory` would give. `real`, its real prefix, if that leads elsewhere.
Path spelling_of(const Path& directory, const Path& real);

// The longest leading part of `spelling` that leads to the prefix `real`, or else `real`.
Path spelling_above(Path spelling, const Path& real);

}  // namespace briskfs::ignore
