// Lists a directory with bulk queries on its handle. No entry is opened.
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "platform/windows/records.h"

namespace briskfs::platform {
namespace {

constexpr DWORD buffer_size = 64 * 1024;

// Best first: with 128-bit file ids, with 64-bit ones, and with none.
constexpr std::array listing_kinds{FileIdExtdDirectoryInfo, FileIdBothDirectoryInfo,
                                   FileFullDirectoryInfo};

}  // namespace

struct Volume {
    std::uint64_t serial = 0;
    std::atomic<std::size_t> first_kind{0};  // The listing_kinds before it are not supported.
};

Volume* volume_of(HANDLE directory) {
    struct Known {
        std::mutex mutex;  // Guards volumes.
        std::map<std::uint64_t, Volume> volumes;
    };
    static auto* const known = new Known;  // Workers may outlive the static destructors.

    Record record;
    static_cast<void>(identify(directory, record));  // Volumes with no serial share number zero.
    const std::lock_guard lock(known->mutex);
    const auto [place, is_new] = known->volumes.try_emplace(record.volume);
    if (is_new) {
        place->second.serial = record.volume;
        place->second.first_kind = has_wide_ids ? 0 : 1;
    }
    return &place->second;
}

Result<bool> Directory::read(Entries& entries) {
    auto* const volume = static_cast<Volume*>(state_);
    if (volume == nullptr) {
        return {false, {ERROR_INVALID_HANDLE}};
    }
    const std::unique_ptr<std::byte[]> buffer(new std::byte[buffer_size]);
    const std::size_t first = volume->first_kind.load(std::memory_order_relaxed);
    Error error;
    for (std::size_t index = first; index < listing_kinds.size(); ++index) {
        const auto kind = listing_kinds[index];
        if (GetFileInformationByHandleEx(as_base(handle_), kind, buffer.get(), buffer_size)) {
            if (index != first) {
                volume->first_kind.store(index, std::memory_order_relaxed);
            }
            error = parse_listing({buffer.get(), buffer_size}, kind, volume->serial, entries);
            return {!error, error};
        }
        error = last_error();
        // An empty root has not even "." and "..", and reports that nothing matched.
        if (error.code == ERROR_NO_MORE_FILES || error.code == ERROR_FILE_NOT_FOUND) {
            return {false};
        }
        if (!is_unsupported(error)) {
            break;
        }
    }
    return {false, error};
}

}  // namespace briskfs::platform
