#include <cstring>
#include <unordered_set>

#include "core/table/row_index.h"

namespace briskfs {

namespace {

// The places that a scan could not read.
class Unread {
public:
    explicit Unread(const std::vector<PathView>& paths) : paths_(paths.begin(), paths.end()) {}

    // Whether the entry is at such a place, or below one.
    bool covers(PathView directory, PathView name) {
        if (paths_.empty()) {
            return false;
        }
        if (directory != directory_) {
            directory_ = directory;
            covers_directory_ = covers_directory(directory);
        }
        return covers_directory_ || paths_.contains(path_.assign(directory).append(name));
    }

private:
    [[nodiscard]] bool covers_directory(PathView prefix) const {
        while (!prefix.empty()) {
            prefix.remove_suffix(1);
            if (paths_.contains(prefix)) {
                return true;
            }
            prefix = split(prefix).prefix;
        }
        return paths_.contains(PathView());
    }

    std::unordered_set<PathView> paths_;
    std::optional<PathView> directory_;  // The last that was asked about.
    bool covers_directory_ = false;
    Path path_;
};

bool differs(const Table::Field& one, std::size_t row, const Table::Field& other,
             std::size_t other_row) {
    // With a constant size, each memcmp is one instruction.
    return one.width == 8 ? std::memcmp(one.data + (row * 8), other.data + (other_row * 8), 8) != 0
                          : std::memcmp(one.data + (row * 4), other.data + (other_row * 4), 4) != 0;
}

}  // namespace

Table::Diff Table::diff(const Table& older, std::span<const std::size_t> compared,
                        const std::function<void()>& pause) const {
    const auto new_fields = fields();
    const auto old_fields = older.fields();
    const auto is_modified = [&](std::size_t row, std::size_t old_row) {
        const platform::Type type = platform::type_of(mode[row]);
        return type != platform::type_of(older.mode[old_row]) ||
               std::ranges::any_of(compared, [&](std::size_t position) {
                   const Field& field = new_fields[position];
                   return (type != platform::Type::directory || !field.follows_contents) &&
                          differs(field, row, old_fields[position], old_row);
               });
    };
    const auto pause_at = [&](std::size_t row) {
        if (row % RowIndex::rows_between_pauses == 0) {
            pause();
        }
    };

    Diff diff;
    const RowIndex index(older, pause);
    Unread unread_before(older.unread());
    std::vector<bool> matched(older.rows());
    std::size_t old_row = RowIndex::none;
    for (std::size_t row = 0; row < rows(); ++row) {
        // An unchanged directory lists in the same order, so the next row is the best guess.
        if (++old_row >= older.rows() || older.name(old_row) != name(row) ||
            older.directory(old_row) != directory(row)) {
            old_row = index.find(directory(row), name(row));
        }
        if (old_row == RowIndex::none) {
            const bool is_unknown = unread_before.covers(directory(row), name(row));
            (is_unknown ? diff.unknown_newer : diff.added).push_back(row);
        } else {
            matched[old_row] = true;
            if (is_modified(row, old_row)) {
                diff.modified.push_back(row);
            }
        }
        pause_at(row);
    }
    Unread unread_now(unread());
    for (std::size_t row = 0; row < older.rows(); ++row) {
        if (!matched[row]) {
            const bool is_unknown = unread_now.covers(older.directory(row), older.name(row));
            (is_unknown ? diff.unknown_older : diff.removed).push_back(row);
        }
        pause_at(row);
    }
    return diff;
}

}  // namespace briskfs
