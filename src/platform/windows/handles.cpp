// Opens files through NtCreateFile, the one call that takes a name relative to an open directory.
#include "platform/windows/win32.h"

namespace briskfs::platform {
namespace {

constexpr auto status_delete_pending = static_cast<NTSTATUS>(0xC0000056);
constexpr std::size_t longest_name = 32767;

Result<Opened> create(KernelName& name, OpenRequest request) {
    if (name.name.size() > longest_name) {
        return {{}, {ERROR_FILENAME_EXCED_RANGE}};
    }
    const auto bytes = static_cast<USHORT>(name.name.size() * sizeof(Char));
    UNICODE_STRING text{bytes, bytes, name.name.data()};
    OBJECT_ATTRIBUTES object{};
    object.Length = sizeof object;
    object.RootDirectory = name.root;
    object.ObjectName = &text;
    object.Attributes = OBJ_CASE_INSENSITIVE;

    HANDLE handle = nullptr;
    IO_STATUS_BLOCK outcome{};
    const NTSTATUS status = NtCreateFile(
        &handle, request.access | FILE_READ_ATTRIBUTES | SYNCHRONIZE, &object, &outcome, nullptr,
        FILE_ATTRIBUTE_NORMAL, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
        request.disposition, request.options | FILE_SYNCHRONOUS_IO_NONALERT, nullptr, 0);
    if (status == status_delete_pending && request.disposition == FILE_OPEN &&
        (request.options & FILE_DIRECTORY_FILE) != 0) {
        // A removed directory stays listed until its last handle closes. Win32 says "denied".
        return {{}, {ERROR_PATH_NOT_FOUND}};
    }
    if (status < 0) {
        return {{}, win32_error(RtlNtStatusToDosError(status))};
    }
    return {{Handle(handle), outcome.Information == FILE_CREATED}};
}

// Zero unless the file is a reparse point. A filesystem that lacks the query has none.
Result<DWORD> reparse_tag(HANDLE handle) {
    FILE_ATTRIBUTE_TAG_INFO info{};
    if (!GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &info, sizeof info)) {
        const Error error = last_error();
        return {0, is_unsupported(error) ? Error{} : error};
    }
    return {(info.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) != 0 ? info.ReparseTag : 0};
}

}  // namespace

Result<Opened> open_handle(HANDLE base, const Char* path, OpenRequest request, Follow follow) {
    auto [name, error] = kernel_name(base, path);
    if (error) {
        return {{}, error};
    }
    if (follow == Follow::yes) {
        return create(name, request);
    }
    auto itself = create(
        name, {request.access, request.disposition, request.options | FILE_OPEN_REPARSE_POINT});
    if (itself.error || itself.value.created) {
        return itself;
    }
    const auto tag = reparse_tag(itself.value.handle.get());
    if (tag.error) {
        return {{}, tag.error};
    }
    itself.value.is_link = IsReparseTagNameSurrogate(tag.value) != 0;
    if (tag.value == 0 || itself.value.is_link) {
        return itself;
    }
    // The empty name means the file that is already open, so no link can take its place.
    KernelName same{itself.value.handle.get(), {}};
    auto filtered = create(same, {request.access, FILE_OPEN, request.options});
    // No filter claims some tags, such as that of an app's execution alias.
    if (filtered.error.code == ERROR_CANT_ACCESS_FILE && request.access == 0) {
        return itself;
    }
    return filtered;
}

}  // namespace briskfs::platform
