// Tests of the Windows back end that Python cannot reach: buffers that Wine never produces, and
// the kernel's names for paths that Wine would accept in any form.
#include <cstdio>
#include <cstring>
#include <source_location>

#include "platform/windows/records.h"

namespace {

using namespace briskfs::platform;
using Buffer = std::vector<std::byte>;

constexpr DWORD cloud_tag = 0x9000001A;
constexpr DWORD reparse_directory = FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT;

int checks = 0;
int failures = 0;

void check(bool holds, std::source_location where = std::source_location::current()) {
    ++checks;
    if (!holds) {
        ++failures;
        std::printf("%s:%u: failed\n", where.file_name(), static_cast<unsigned>(where.line()));
    }
}

void append(Buffer& buffer, const void* data, std::size_t size) {
    buffer.resize(buffer.size() + size);
    std::memcpy(buffer.data() + buffer.size() - size, data, size);
}

// The display name comes first here, since the format allows either order.
Buffer link_buffer(DWORD tag, PathView target, PathView display) {
    const bool has_flags = tag == IO_REPARSE_TAG_SYMLINK;
    const auto bytes = [](PathView text) { return static_cast<WORD>(text.size() * 2); };
    const auto length = static_cast<WORD>((has_flags ? 12 : 8) + bytes(target) + bytes(display));
    const WORD fields[] = {length, 0, bytes(display), bytes(target), 0, bytes(display), 0, 0};
    Buffer buffer;
    append(buffer, &tag, sizeof tag);
    append(buffer, fields, has_flags ? 16 : 12);
    append(buffer, Path(display).append(target).data(), bytes(display) + bytes(target));
    return buffer;
}

Path target_of(DWORD tag, PathView target) {
    return parse_reparse_point(link_buffer(tag, target, L"shown")).value;
}

void test_link_targets() {
    check(target_of(IO_REPARSE_TAG_SYMLINK, LR"(..\other)") == LR"(..\other)");
    check(target_of(IO_REPARSE_TAG_SYMLINK, LR"(\??\C:\dir)") == LR"(C:\dir)");
    check(target_of(IO_REPARSE_TAG_SYMLINK, LR"(\??\UNC\host\share)") == LR"(\\host\share)");
    check(target_of(IO_REPARSE_TAG_SYMLINK, L"lone\xD800") == L"lone\xD800");
    check(target_of(IO_REPARSE_TAG_MOUNT_POINT, LR"(\??\D:\dir)") == LR"(D:\dir)");
    check(target_of(IO_REPARSE_TAG_MOUNT_POINT, LR"(\??\Volume{1}\)") == LR"(\\?\Volume{1}\)");
    check(parse_reparse_point(link_buffer(cloud_tag, L"x", L"")).error.code ==
          ERROR_NOT_A_REPARSE_POINT);
}

void test_damaged_links_are_refused() {
    const Buffer whole = link_buffer(IO_REPARSE_TAG_SYMLINK, L"target", L"shown");
    for (std::size_t size = 0; size < whole.size(); ++size) {
        check(parse_reparse_point({whole.data(), size}).error.code == ERROR_INVALID_REPARSE_DATA);
    }
    for (const std::size_t field : {4U, 8U, 10U}) {  // The data length, the offset, the length.
        Buffer damaged = whole;
        damaged[field + 1] = std::byte{0xFF};
        check(parse_reparse_point(damaged).error.code == ERROR_INVALID_REPARSE_DATA);
    }
}

struct Sample {
    PathView name;
    DWORD attributes;
    DWORD tag;
};

constexpr Sample samples[] = {
    {L".", FILE_ATTRIBUTE_DIRECTORY, 0},
    {L"..", FILE_ATTRIBUTE_DIRECTORY, 0},
    {L"Setup.Exe", FILE_ATTRIBUTE_READONLY, 40},  // Not a tag: it has extended attributes.
    {L"symlink", reparse_directory, IO_REPARSE_TAG_SYMLINK},
    {L"junction", reparse_directory, IO_REPARSE_TAG_MOUNT_POINT},
    {L"cloud\xDC00", FILE_ATTRIBUTE_REPARSE_POINT, cloud_tag},
};

template <typename Info> Buffer listing_buffer() {
    Buffer buffer;
    for (const Sample& sample : samples) {
        const std::size_t header = offsetof(Info, FileName);
        const std::size_t size = (header + sample.name.size() * 2 + 7) / 8 * 8;
        const bool is_last = &sample == std::end(samples) - 1;
        Info info{};
        info.NextEntryOffset = is_last ? 0 : static_cast<ULONG>(size);
        info.CreationTime.QuadPart = 116'444'735'999'999'999;
        info.LastWriteTime.QuadPart = 116'444'736'010'000'005;
        info.EndOfFile.QuadPart = 5'000'000'000;
        info.FileAttributes = sample.attributes;
        info.FileNameLength = static_cast<ULONG>(sample.name.size() * 2);
        if constexpr (std::is_same_v<Info, FILE_ID_EXTD_DIR_INFO>) {
            const std::uint64_t id[] = {7, 9};
            std::memcpy(&info.FileId, id, sizeof id);
            info.ReparsePointTag = sample.tag;
        } else {
            info.EaSize = sample.tag;
        }
        if constexpr (std::is_same_v<Info, FILE_ID_BOTH_DIR_INFO>) {
            info.FileId.QuadPart = 7;
        }
        const std::size_t start = buffer.size();
        append(buffer, &info, header);
        append(buffer, sample.name.data(), info.FileNameLength);
        buffer.resize(is_last ? buffer.size() : start + size);
    }
    return buffer;
}

template <typename Info>
void test_listing(FILE_INFO_BY_HANDLE_CLASS kind, std::uint64_t id_low, std::uint64_t id_high) {
    const Buffer buffer = listing_buffer<Info>();
    Entries entries;
    check(!parse_listing(buffer, kind, 3, entries));
    check(entries.items.size() == 4 && entries.stats.size() == 4);
    const Stat program = entries.stats.at(0);
    check(program.mode == 0100555 && program.generation == 0 && program.size == 5'000'000'000);
    check(program.modified == Time{1, 500} && program.born == Time{-1, 999'999'900});
    check(program.device == 3 && program.links == 0 && program.special_device == id_high);
    check(mix_inode(program.inode, program.special_device) == id_low);
    check(entries.items.at(1).type == Type::symlink && entries.stats.at(1).mode == 0120777);
    check(entries.items.at(2).type == Type::directory);
    check(entries.stats.at(2).generation == IO_REPARSE_TAG_MOUNT_POINT);
    check(entries.items.at(3).type == Type::regular && entries.name(3) == L"cloud\xDC00");
    for (std::size_t size = 0; size < buffer.size(); ++size) {
        Entries partial;
        check(parse_listing({buffer.data(), size}, kind, 3, partial).code == ERROR_INVALID_DATA);
    }
}

Path name_of(const Char* path, HANDLE base = nullptr) { return kernel_name(base, path).value.name; }

void test_kernel_names() {
    check(name_of(L"C:/a/./b/../c. ") == LR"(\??\C:\a\c)");
    check(name_of(LR"(\\host\share\a\..\b)") == LR"(\??\UNC\host\share\b)");
    check(name_of(LR"(\\?\C:\a\..\b.)") == LR"(\??\C:\a\..\b.)");
    check(name_of(LR"(\\.\pipe\name)") == LR"(\??\pipe\name)");
    check(name_of(L"nul") == LR"(\??\nul)");
    const Path deep = LR"(C:\)" + Path(200, L'a') + separator + Path(200, L'b');
    check(name_of(deep.c_str()) == LR"(\??\)" + deep);
    check(SetEnvironmentVariableW(L"=Q:", LR"(Q:\current)") != 0);
    check(name_of(L"Q:file") == LR"(\??\Q:\current\file)");
    check(kernel_name(nullptr, L"").error.code == ERROR_PATH_NOT_FOUND);

    const Path windows = real_path(environment(L"SystemRoot").c_str()).value;
    const Handle base = open_handle(nullptr, windows.c_str(), {}, Follow::yes).value.handle;
    check(name_of(L"./a//b/../c.", base.get()) == LR"(a\c.)");
    check(name_of(L".", base.get()).empty());
    check(name_of(L"../x", base.get()) == LR"(\??\)" + windows.substr(0, 3) + L"x");
    check(kernel_name(base.get(), L"Q:file").value.root == nullptr);
}

void test_names() {
    for (const PathView name : {L"a", L".git", L"console", L"COM", L"com10", L"a.nul", L"a b"}) {
        check(is_ordinary_name(name));
    }
    for (const PathView name : {L"", L"C:", L"C:a", L"a:stream", L"nul", L"Con .txt", L"aux.tar.gz",
                                L"LPT\u00b9", L"conout$", L"a.", L"a ", L"a*", L"a\n"}) {
        check(!is_ordinary_name(name));
    }
    check(is_absolute(L"C:/a") && is_absolute(LR"(\\host\share)"));
    check(!is_absolute(L"C:a") && !is_absolute(LR"(\a)") && !is_absolute(L"a"));
    check(fold_case(L"a\u00e9\u00df\xD800") == L"A\u00c9\u00df\xD800");
}

void test_a_bad_descriptor_is_an_error() {
    check(cause_of(File(4000).close()) == Cause::bad_descriptor);
    check(cause_of(examine(1 << 20, Detail::identity).error) == Cause::bad_descriptor);
    Stat stat{};
    check(cause_of(Directory::borrow(4000).stat(L"a", Follow::no, stat)) == Cause::bad_descriptor);
}

}  // namespace

int main() {
    test_link_targets();
    test_damaged_links_are_refused();
    test_listing<FILE_ID_EXTD_DIR_INFO>(FileIdExtdDirectoryInfo, 7, 9);
    test_listing<FILE_ID_BOTH_DIR_INFO>(FileIdBothDirectoryInfo, 7, 0);
    test_listing<FILE_FULL_DIR_INFO>(FileFullDirectoryInfo, 0, 0);
    test_kernel_names();
    test_names();
    test_a_bad_descriptor_is_an_error();
    std::printf("Windows back end: %d checks, %d failed\n", checks, failures);
    return failures == 0 ? 0 : 1;
}
