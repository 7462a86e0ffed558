// Hands a table to other libraries through Arrow's C stream interface.
//
// The integer columns are not copied. Paths are joined a batch at a time, when the consumer asks.
// A consumer may move a batch, or one column out of it, and release that on any thread at any time.
// So each column owns what it points to, and no callback takes a lock or touches Python.
#pragma once

#include "core/table/table.h"

namespace briskfs {

// Arrow fixes the layout of these three.

struct ArrowSchema {
    const char* format;
    const char* name;
    const char* metadata;
    std::int64_t flags;
    std::int64_t n_children;
    ArrowSchema** children;
    ArrowSchema* dictionary;
    void (*release)(ArrowSchema*);
    void* private_data;
};

struct ArrowArray {
    std::int64_t length;
    std::int64_t null_count;
    std::int64_t offset;
    std::int64_t n_buffers;
    std::int64_t n_children;
    const void** buffers;
    ArrowArray** children;
    ArrowArray* dictionary;
    void (*release)(ArrowArray*);
    void* private_data;
};

struct ArrowArrayStream {
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
    int (*get_next)(ArrowArrayStream*, ArrowArray*);
    const char* (*get_last_error)(ArrowArrayStream*);
    void (*release)(ArrowArrayStream*);
    void* private_data;
};

// The column "path", as binary with `as_bytes` and otherwise as text, and then the table's fields
// if it has stats. The caller must release the stream.
[[nodiscard]] ArrowArrayStream to_arrow_stream(std::shared_ptr<const Table> table, bool as_bytes);

}  // namespace briskfs
