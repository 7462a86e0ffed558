#pragma once

#include "bindings/capi/python.h"

namespace briskfs::python {

void bind_table(PyObject* module);

}  // namespace briskfs::python
