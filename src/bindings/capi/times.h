#pragma once

#include <optional>

#include "bindings/capi/python.h"

namespace briskfs::python {

// The access and modification times that os.utime makes of `times` or `ns`, one of which is None.
// Nothing for values that are not ordinary, and if neither is given.
std::optional<std::pair<platform::Time, platform::Time>> to_times(PyObject* times, PyObject* ns);

}  // namespace briskfs::python
