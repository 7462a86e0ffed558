// Moves a descriptor into and out of a real io.FileIO.
//
// Python has no call for that, and a dup will not do, because every close(2) runs the filesystem's
// flush. So this reaches into the object, whose first two words are the descriptor and its flags.
// That layout is checked on live objects before anything relies on it.
#pragma once

#include <functional>

#include "bindings/python.h"

namespace briskfs::python::raw_file {

PyObject* type();

// The descriptor of an exact FileIO that owns it and whose layout is as expected. Otherwise -1.
int descriptor(PyObject* raw);

// Has `raw.close()` hand the descriptor to `receive` instead of closing it. That happens after
// the layers above have flushed, and leaves `raw` closed. Until then `raw` refers to itself, so
// something must be sure to close it: a buffered layer does when it is dropped.
void intercept_close(PyObject* raw, std::function<void(platform::File)> receive);

// Records the state of a FileIO that was just opened with mode "a", for `adopt` to copy.
void learn_append_state(PyObject* raw);
bool can_adopt();

// A FileIO in mode "a" that owns `file`, made without any system call.
Ref adopt(platform::File& file, PyObject* name);

void bind(PyObject* module);

}  // namespace briskfs::python::raw_file
