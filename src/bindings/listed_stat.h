#pragma once

#include "bindings/python.h"

namespace briskfs::python {

// Whether `stat` came from a listing that has no link counts, as on Windows.
inline bool lacks_link_count(const platform::Stat& stat) {
    return platform::listing_has_stats && stat.links == 0;
}

// Passes for an os.stat_result, and opens `path` for the link count only if that is asked for.
Ref to_listed_stat(const platform::Stat& stat, PathView path);

void bind_listed_stat(PyObject* module);

}  // namespace briskfs::python
