// Long lists, which Ctrl-C can interrupt.
#pragma once

#include "bindings/capi/pybind.h"

namespace briskfs::python {

inline constexpr std::size_t items_between_signals = 4096;

template <typename Item> py::object make_list(std::size_t count, Item item) {
    Ref list(PyList_New(static_cast<Py_ssize_t>(count)));
    for (std::size_t index = 0; index < count; ++index) {
        PyList_SET_ITEM(list.get(), static_cast<Py_ssize_t>(index), item(index).release());
        check(index % items_between_signals == 0 ? PyErr_CheckSignals() : 0);
    }
    return to_object(std::move(list));
}

}  // namespace briskfs::python
