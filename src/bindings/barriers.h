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

// Waits for every close that the shims hold. Failures stay for `drain` or a later barrier.
void finish_closes();

// Waits likewise, and raises CloseError.
void drain();

// Before a process starts: waits likewise, and raises a failure once without settling it.
void prepare_for_child();

// For Appender and Writer, whose opens raise no audit event.
void finish_closes_before_writing();

// Gives up every descriptor that the shims hold, for closes and for reading ahead.
void release_descriptors();

// Before a stat: waits for the closes that may yet change an mtime, of one file if it is named.
void finish_stamping_closes(PyObject* path = nullptr);

// Calls `callable`. If the process is out of descriptors while the shims hold some, it releases
// them and calls it again.
Ref call_with_descriptors(PyObject* callable, Arguments arguments);

// The flags that Python reported for this thread's latest open.
int last_open_flags();

}  // namespace briskfs::python
