// What must happen before the process does something that a pending close, or something read
// ahead, could get in the way of.
#pragma once

#include "bindings/python.h"

namespace briskfs::python {

// Installs the audit hook, once: Python has no way to remove one. Returns whether it is in place.
// Without it nothing is safe, and the shims must pass everything through.
bool install_barriers();

// On Windows the handles of an Appender or a Closer need the hook too: see core/holders.h.
inline void watch_for_sharing() {
    if constexpr (platform::is_windows) {
        install_barriers();
    }
}

// The caller of this thread's next open will see to the barrier itself.
void waive_next_open(bool is_waived);

// The flags that Python reported for this thread's latest open.
int last_open_flags();

}  // namespace briskfs::python
