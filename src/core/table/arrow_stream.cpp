#include "core/table/arrow_stream.h"

#include <cerrno>

#include "core/table/utf8.h"

namespace briskfs {

namespace {

constexpr std::size_t batch_rows = 65536;
constexpr std::size_t batch_bytes = std::size_t{16} << 20U;  // Of paths, whose offsets are 32-bit.

// Makes `node`, a schema, an array or a stream, the owner of `state`.
template <typename Node, typename State> Node owning(Node node, std::unique_ptr<State> state) {
    node.private_data = state.release();
    node.release = [](Node* self) {
        delete static_cast<State*>(self->private_data);
        self->release = nullptr;
    };
    return node;
}

// The columns of a schema or a batch. It releases those that the consumer has not moved out.
template <typename Node> class Children {
public:
    Children() = default;
    Children(const Children&) = delete;
    Children& operator=(const Children&) = delete;
    ~Children() {
        for (Node& node : nodes_) {
            if (node.release != nullptr) {
                node.release(&node);
            }
        }
    }

    void add(Node node) {
        nodes_[count_] = node;
        pointers_[count_] = &nodes_[count_];
        ++count_;
    }
    [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(count_); }
    Node** pointers() { return pointers_.data(); }

private:
    std::array<Node, 1 + Table::field_count> nodes_{};
    std::array<Node*, 1 + Table::field_count> pointers_{};
    std::size_t count_ = 0;
};

// In each of these the first buffer, which would mark the nulls, is absent.

struct Batch {
    Children<ArrowArray> columns;
    std::array<const void*, 1> buffers{};
};

struct Integers {
    std::shared_ptr<const Table> table;
    std::array<const void*, 2> buffers{};
};

struct Paths {
    std::vector<std::int32_t> offsets{0};
    std::string text;
    std::array<const void*, 3> buffers{};
};

template <typename State> ArrowArray to_array(std::size_t rows, std::unique_ptr<State> state) {
    const ArrowArray array{.length = static_cast<std::int64_t>(rows),
                           .n_buffers = static_cast<std::int64_t>(state->buffers.size()),
                           .buffers = state->buffers.data()};
    return owning(array, std::move(state));
}

// Both strings are literals, so there is nothing to free.
ArrowSchema column_schema(const char* name, const char* format) {
    return {.format = format, .name = name, .release = [](ArrowSchema* self) {
                self->release = nullptr;
            }};
}

const char* format_of(const Table::Field& field) {
    if (field.width == 8) {
        return field.is_signed ? "l" : "L";
    }
    return field.is_signed ? "i" : "I";
}

class Stream {
public:
    Stream(std::shared_ptr<const Table> table, bool as_bytes)
        : table_(std::move(table)), as_bytes_(as_bytes) {}

    ArrowSchema schema() {
        auto columns = std::make_unique<Children<ArrowSchema>>();
        columns->add(column_schema("path", as_bytes_ ? "z" : "u"));
        if (table_->has_stats()) {
            for (const Table::Field& field : table_->fields()) {
                columns->add(column_schema(field.name, format_of(field)));
            }
        }
        const ArrowSchema schema{.format = "+s",
                                 .name = "",
                                 .n_children = columns->count(),
                                 .children = columns->pointers()};
        return owning(schema, std::move(columns));
    }

    // At the end, an array that is already released.
    ArrowArray next() {
        if (row_ == table_->rows()) {
            return {};
        }
        auto batch = std::make_unique<Batch>();
        Children<ArrowArray>& columns = batch->columns;
        std::unique_ptr<Paths> paths = next_paths();
        const std::size_t rows = paths->offsets.size() - 1;
        columns.add(to_array(rows, std::move(paths)));
        if (table_->has_stats()) {
            for (const Table::Field& field : table_->fields()) {
                auto integers = std::make_unique<Integers>();
                integers->table = table_;
                integers->buffers[1] = field.data + (row_ * field.width);
                columns.add(to_array(rows, std::move(integers)));
            }
        }
        row_ += rows;
        ArrowArray array = to_array(rows, std::move(batch));
        array.n_children = columns.count();
        array.children = columns.pointers();
        return array;
    }

private:
    void append(std::string& out, PathView name) const {
        as_bytes_ ? append_as_bytes(out, name) : append_as_text(out, name);
    }

    [[nodiscard]] std::unique_ptr<Paths> next_paths() const {
        const std::size_t end = std::min(table_->rows(), row_ + batch_rows);
        auto paths = std::make_unique<Paths>();
        paths->offsets.reserve(end - row_ + 1);
        paths->text.reserve(std::min(length_of_paths(end), batch_bytes));
        std::optional<PathView> directory;
        std::string prefix;
        for (std::size_t row = row_; row < end && paths->text.size() < batch_bytes; ++row) {
            if (const PathView next = table_->directory(row); next != directory) {
                directory = next;
                prefix.clear();
                append(prefix, table_->root_prefix());
                append(prefix, next);
            }
            append(paths->text.append(prefix), table_->name(row));
            paths->offsets.push_back(static_cast<std::int32_t>(paths->text.size()));
        }
        paths->buffers = {nullptr, paths->offsets.data(), paths->text.data()};
        return paths;
    }

    // Exact unless a name has to be converted.
    [[nodiscard]] std::size_t length_of_paths(std::size_t end) const {
        std::size_t length = (end - row_) * table_->root_prefix().size();
        for (std::size_t row = row_; row < end; ++row) {
            length += table_->directory(row).size() + table_->name(row).size();
        }
        return length;
    }

    std::shared_ptr<const Table> table_;
    bool as_bytes_;
    std::size_t row_ = 0;
};

template <auto method, typename Node> int produce(ArrowArrayStream* stream, Node* out) {
    try {
        *out = (static_cast<Stream*>(stream->private_data)->*method)();
        return 0;
    } catch (const std::bad_alloc&) {
        return ENOMEM;
    }
}

}  // namespace

ArrowArrayStream to_arrow_stream(std::shared_ptr<const Table> table, bool as_bytes) {
    const ArrowArrayStream stream{
        .get_schema = produce<&Stream::schema, ArrowSchema>,
        .get_next = produce<&Stream::next, ArrowArray>,
        .get_last_error = [](ArrowArrayStream*) { return "out of memory"; }};
    return owning(stream, std::make_unique<Stream>(std::move(table), as_bytes));
}

}  // namespace briskfs
