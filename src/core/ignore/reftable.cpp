// The file "tables.list" names the tables, oldest first, and the newest that has a ref decides. A
// table starts with a header, and then its refs in sorted order. Only a few special ones, such as
// AUTO_MERGE, come before HEAD, so it is enough to read the start of the first block.
#include "core/ignore/reftable.h"

#include <optional>

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

constexpr std::size_t enough_for_head = 8192;
constexpr std::size_t most_tables = 100;  // Git merges them, so it has a few dozen at most.

// Past the end, these give less than was asked for, or zero.
std::string_view take(std::string_view& data, std::uint64_t count) {
    const std::string_view front =
        data.substr(0, static_cast<std::size_t>(std::min<std::uint64_t>(count, data.size())));
    data.remove_prefix(front.size());
    return front;
}

std::size_t take_big_endian(std::string_view& data, std::size_t width) {
    std::size_t value = 0;
    for (const char byte : take(data, width)) {
        value = (value << 8U) | static_cast<unsigned char>(byte);
    }
    return value;
}

// Seven bits a byte. Each byte that is not the last also adds one, so no number has two forms.
std::uint64_t take_number(std::string_view& data) {
    std::size_t byte = take_big_endian(data, 1);
    std::uint64_t value = byte & 127U;
    while (byte > 127) {
        byte = take_big_endian(data, 1);
        value = ((value + 1) << 7U) | (byte & 127U);
    }
    return value;
}

// The records of the first block, if that holds refs. An index of the block follows them.
std::string_view first_refs(std::string_view table, std::size_t& hash_size) {
    std::string_view data = table;
    if (take(data, 4) != "REFT") {
        return {};
    }
    const std::size_t version = take_big_endian(data, 1);
    take(data, 19);  // The size of blocks, and the range of updates.
    hash_size = version == 2 && take(data, 4) == "s256" ? 32 : 20;
    if (take(data, 1) != "r") {
        return {};
    }
    const std::size_t block_end = take_big_endian(data, 3);
    const std::size_t start = table.size() - data.size();
    if (block_end > table.size() || block_end < start + 2) {
        return data;
    }
    std::string_view index_length = table.substr(block_end - 2);
    const std::size_t index_size = 2 + (3 * take_big_endian(index_length, 2));
    return data.substr(0, block_end - start - std::min(index_size, block_end - start));
}

// None if this table does not have HEAD.
std::optional<std::string> head_in(std::string_view table) {
    constexpr std::uint64_t symbolic = 3;  // The lower kinds are followed by that many hashes.
    std::size_t hash_size = 0;
    std::string_view records = first_refs(table, hash_size);
    for (std::string name; !records.empty() && name < "HEAD";) {
        const std::uint64_t shared = take_number(records);  // With the name before.
        const std::uint64_t length_and_kind = take_number(records);
        const std::uint64_t kind = length_and_kind & 7U;
        name.resize(static_cast<std::size_t>(std::min<std::uint64_t>(shared, name.size())));
        name += take(records, length_and_kind >> 3U);
        take_number(records);  // The update that wrote it.
        const std::uint64_t size = kind == symbolic ? take_number(records) : kind * hash_size;
        const std::string_view value = take(records, size);
        if (name == "HEAD") {
            return std::string(kind == symbolic ? value : std::string_view());
        }
    }
    return std::nullopt;
}

}  // namespace

std::string head_in_reftables(const Reader& reader, const Path& git_directory) {
    const Path directory = join(git_directory, ascii_path("reftable"));
    const std::string list =
        reader.read(join(directory, ascii_path("tables.list")), Origin::repository);
    std::vector<std::string_view> names;
    for (std::string_view rest = list; !rest.empty();) {
        names.push_back(take_until(rest, '\n'));
    }
    for (std::size_t age = 1; age <= std::min(names.size(), most_tables); ++age) {
        const Path table = join(directory, to_path(names[names.size() - age]));
        if (auto head = head_in(reader.read_start(table, Origin::repository, enough_for_head))) {
            return std::move(*head);
        }
    }
    return {};
}

}  // namespace briskfs::ignore
