#include "bindings/capi/times.h"

#include <cmath>

namespace briskfs::python {

namespace {

// One of os.utime's `ns`, or of its `times`, which it rounds down.
std::optional<platform::Time> to_time(PyObject* value, bool is_nanoseconds) {
    constexpr long long billion = 1'000'000'000;
    if (PyFloat_CheckExact(value) && !is_nanoseconds && PyFloat_AS_DOUBLE(value) >= 0 &&
        PyFloat_AS_DOUBLE(value) < 1e15) {
        double whole = 0;
        const double fraction = std::floor(std::modf(PyFloat_AS_DOUBLE(value), &whole) * 1e9);
        return platform::Time{static_cast<std::int64_t>(whole),
                              static_cast<std::int64_t>(fraction)};
    }
    int overflow = 0;
    const long long number =
        PyLong_Check(value) ? PyLong_AsLongLongAndOverflow(value, &overflow) : -1;
    if (number < 0) {
        return std::nullopt;
    }
    return is_nanoseconds ? platform::Time{number / billion, number % billion}
                          : platform::Time{number, 0};
}

}  // namespace

std::optional<std::pair<platform::Time, platform::Time>> to_times(PyObject* times, PyObject* ns) {
    const bool is_nanoseconds = ns != Py_None;
    PyObject* pair = is_nanoseconds ? ns : times;
    if (!PyTuple_CheckExact(pair) || PyTuple_GET_SIZE(pair) != 2 ||
        (is_nanoseconds && times != Py_None)) {
        return std::nullopt;
    }
    const auto accessed = to_time(PyTuple_GET_ITEM(pair, 0), is_nanoseconds);
    const auto modified = to_time(PyTuple_GET_ITEM(pair, 1), is_nanoseconds);
    return accessed && modified ? std::optional(std::pair(*accessed, *modified)) : std::nullopt;
}

}  // namespace briskfs::python
