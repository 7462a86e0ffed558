#include "platform/windows/records.h"

#include <array>
#include <cstring>

namespace briskfs::platform {
namespace {

using Bytes = std::span<const std::byte>;

bool holds(Bytes buffer, std::size_t offset, std::size_t length) {
    return offset <= buffer.size() && length <= buffer.size() - offset;
}

bool read_text(Bytes buffer, std::size_t offset, std::size_t length, Path& text) {
    if (length == 0 || length % sizeof(Char) != 0 || !holds(buffer, offset, length)) {
        return false;
    }
    text.resize(length / sizeof(Char));
    std::memcpy(text.data(), buffer.data() + offset, length);
    return true;
}

// A reparse point has no extended attributes, so the older classes put its tag in their size.
void take_identity(const FILE_FULL_DIR_INFO& info, Record& record) {
    record.reparse_tag = info.EaSize;
}

void take_identity(const FILE_ID_BOTH_DIR_INFO& info, Record& record) {
    record.reparse_tag = info.EaSize;
    record.id_low = static_cast<std::uint64_t>(info.FileId.QuadPart);
}

void take_identity(const FILE_ID_EXTD_DIR_INFO& info, Record& record) {
    std::array<std::uint64_t, 2> halves{};
    std::memcpy(halves.data(), &info.FileId, sizeof halves);
    record.reparse_tag = info.ReparsePointTag;
    record.id_low = halves[0];
    record.id_high = halves[1];
}

template <typename Info> Record to_record(const Info& info, std::uint64_t volume) {
    Record record;
    record.created = info.CreationTime.QuadPart;
    record.accessed = info.LastAccessTime.QuadPart;
    record.written = info.LastWriteTime.QuadPart;
    record.changed = info.ChangeTime.QuadPart;
    record.size = info.EndOfFile.QuadPart;
    record.attributes = info.FileAttributes;
    record.volume = volume;
    take_identity(info, record);
    if ((record.attributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) {
        record.reparse_tag = 0;
    }
    return record;
}

template <typename Info> Error parse_entries(Bytes buffer, std::uint64_t volume, Entries& entries) {
    constexpr std::size_t header = offsetof(Info, FileName);
    Path name;
    while (holds(buffer, 0, header)) {
        Info info{};
        std::memcpy(&info, buffer.data(), header);
        if (!read_text(buffer, header, info.FileNameLength, name)) {
            break;
        }
        if (name != L"." && name != L"..") {
            const Stat stat = to_stat(to_record(info, volume), name);
            entries.add(name, stat.inode, type_of(stat.mode));
            entries.stats.push_back(stat);
        }
        if (info.NextEntryOffset == 0) {
            return {};
        }
        if (info.NextEntryOffset < header || !holds(buffer, 0, info.NextEntryOffset)) {
            break;
        }
        buffer = buffer.subspan(info.NextEntryOffset);
    }
    return {ERROR_INVALID_DATA};
}

// How REPARSE_DATA_BUFFER begins for both kinds of link. Only the driver kit declares it.
struct LinkHeader {
    std::uint32_t tag;
    std::uint16_t data_length;  // Counts from target_offset on.
    std::uint16_t reserved;
    std::uint16_t target_offset;  // In bytes, from the start of the names.
    std::uint16_t target_length;
    std::uint16_t display_offset;
    std::uint16_t display_length;
};

}  // namespace

Error parse_listing(Bytes buffer, FILE_INFO_BY_HANDLE_CLASS kind, std::uint64_t volume,
                    Entries& entries) {
    if (kind == FileIdExtdDirectoryInfo) {
        return parse_entries<FILE_ID_EXTD_DIR_INFO>(buffer, volume, entries);
    }
    if (kind == FileIdBothDirectoryInfo) {
        return parse_entries<FILE_ID_BOTH_DIR_INFO>(buffer, volume, entries);
    }
    return parse_entries<FILE_FULL_DIR_INFO>(buffer, volume, entries);
}

Result<Path> parse_reparse_point(Bytes buffer) {
    LinkHeader header{};
    if (!holds(buffer, 0, sizeof header)) {
        return {{}, {ERROR_INVALID_REPARSE_DATA}};
    }
    std::memcpy(&header, buffer.data(), sizeof header);
    const bool is_symlink = header.tag == IO_REPARSE_TAG_SYMLINK;
    if (!is_symlink && header.tag != IO_REPARSE_TAG_MOUNT_POINT) {
        return {{}, {ERROR_NOT_A_REPARSE_POINT}};
    }
    // A symlink has a word of flags before the names.
    const std::size_t names = sizeof header + (is_symlink ? sizeof(std::uint32_t) : 0);
    const std::size_t size = offsetof(LinkHeader, target_offset) + header.data_length;
    Path target;
    if (!holds(buffer, 0, size) || !read_text(buffer.first(size), names + header.target_offset,
                                              header.target_length, target)) {
        return {{}, {ERROR_INVALID_REPARSE_DATA}};
    }
    return {plain_path(target)};
}

}  // namespace briskfs::platform
