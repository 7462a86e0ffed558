// Win32 paths, and the kernel's names for them.
#include <algorithm>
#include <optional>

#include "platform/windows/win32.h"

namespace briskfs::platform {
namespace {

constexpr PathView verbatim_prefix = LR"(\\?\)";
constexpr PathView device_prefix = LR"(\\.\)";
constexpr PathView kernel_prefix = LR"(\??\)";
constexpr PathView share_prefix = LR"(UNC\)";

bool has_drive(PathView path) { return path.size() >= 2 && path[1] == L':'; }
bool is_verbatim(PathView path) {
    return path.starts_with(verbatim_prefix) || path.starts_with(kernel_prefix);
}

// "C:name" and "\name" are not absolute, but no open directory has a say in them either.
bool ignores_base(PathView path) {
    return has_drive(path) || (!path.empty() && is_separator(path.front()));
}

// A device keeps its meaning under any extension, and with spaces before the dot.
bool is_device_name(PathView name) {
    PathView stem = name.substr(0, name.find(L'.'));
    stem = stem.substr(0, stem.find_last_not_of(L' ') + 1);
    if (stem.size() < 3 || stem.size() > 7) {
        return false;
    }
    const Path folded = fold_case(stem);
    if (folded.size() == 4 && (folded.starts_with(L"COM") || folded.starts_with(L"LPT"))) {
        return PathView(L"123456789\u00b9\u00b2\u00b3").find(folded[3]) != PathView::npos;
    }
    return folded == L"CON" || folded == L"PRN" || folded == L"AUX" || folded == L"NUL" ||
           folded == L"CONIN$" || folded == L"CONOUT$";
}

// The kernel knows neither "/", "." nor "..", which Win32 resolves as text. There is no such name
// for a path that climbs above its start.
std::optional<Path> relative_name(PathView path) {
    Path name;
    for (PathView rest = path; !rest.empty();) {
        const PathView part = rest.substr(0, rest.find_first_of(L"\\/"));
        rest.remove_prefix(std::min(part.size() + 1, rest.size()));
        if (part == L"..") {
            if (name.empty()) {
                return std::nullopt;
            }
            const std::size_t last = name.rfind(separator);
            name.resize(last == Path::npos ? 0 : last);
        } else if (!part.empty() && part != L".") {
            name.append(name.empty() ? 0 : 1, separator).append(part);
        }
    }
    if (!name.empty() && is_separator(path.back())) {
        name.push_back(separator);
    }
    return name;
}

Result<Path> final_path(HANDLE handle) {
    auto path = fetch_text([&](Char* buffer, DWORD size) {
        return GetFinalPathNameByHandleW(handle, buffer, size, FILE_NAME_NORMALIZED);
    });
    path.value = plain_path(path.value);
    return path;
}

}  // namespace

bool is_absolute(PathView path) {
    if (has_drive(path)) {
        return path.size() > 2 && is_separator(path[2]);
    }
    return is_verbatim(path) || (path.size() > 1 && is_separator(path[0]) && is_separator(path[1]));
}

bool is_ordinary_name(PathView name) {
    const auto is_reserved = [](Char character) {
        return character < L' ' || PathView(LR"(<>:"/\|?*)").find(character) != PathView::npos;
    };
    // Win32 drops a final dot or space, so such a name stands for another.
    return !name.empty() && name.back() != L'.' && name.back() != L' ' &&
           std::ranges::none_of(name, is_reserved) && !is_device_name(name);
}

Path fold_case(PathView name) {
    Path folded(name);
    bool is_ascii = true;
    for (Char& character : folded) {
        is_ascii = is_ascii && character < 0x80;
        if (character >= L'a' && character <= L'z') {
            character = static_cast<Char>(character - (L'a' - L'A'));
        }
    }
    if (!is_ascii) {
        // Without LCMAP_LINGUISTIC_CASING these are the filesystem's rules, one unit for one.
        const auto length = static_cast<int>(folded.size());
        LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, folded.data(), length, folded.data(),
                      length, nullptr, nullptr, 0);
    }
    return folded;
}

Path plain_path(PathView path) {
    if (!is_verbatim(path)) {
        return Path(path);
    }
    const PathView rest = path.substr(verbatim_prefix.size());
    if (rest.starts_with(share_prefix)) {
        return Path(2, separator).append(rest.substr(share_prefix.size()));
    }
    return has_drive(rest) ? Path(rest) : Path(verbatim_prefix).append(rest);
}

Result<Path> verbatim_path(HANDLE base, const Char* path) {
    const PathView given(path);
    if (given.empty()) {
        return {{}, {ERROR_PATH_NOT_FOUND}};
    }
    if (is_verbatim(given)) {
        return {Path(verbatim_prefix).append(given.substr(verbatim_prefix.size()))};
    }
    Path whole;
    if (base != nullptr && !ignores_base(given)) {
        auto start = final_path(base);
        if (start.error) {
            return start;
        }
        whole = std::move(start.value) + separator;
    }
    whole.append(given);
    auto full = full_path(whole.c_str());
    if (full.error) {
        return full;
    }
    PathView rest = full.value;
    Path result(verbatim_prefix);
    if (rest.starts_with(device_prefix) || rest.starts_with(verbatim_prefix)) {
        rest.remove_prefix(device_prefix.size());
    } else if (rest.starts_with(LR"(\\)")) {
        rest.remove_prefix(2);
        result.append(share_prefix);
    }
    return {std::move(result.append(rest))};
}

Result<KernelName> kernel_name(HANDLE base, const Char* path) {
    if (base != nullptr && path[0] != 0 && !ignores_base(path)) {
        if (auto name = relative_name(path)) {
            return {{base, std::move(*name)}};
        }
    }
    auto [name, error] = verbatim_path(base, path);
    if (!error) {
        name.replace(0, verbatim_prefix.size(), kernel_prefix);
    }
    return {{nullptr, std::move(name)}, error};
}

Result<Path> working_directory() {
    return fetch_text([](Char* buffer, DWORD size) { return GetCurrentDirectoryW(size, buffer); });
}

Result<Path> full_path(const Char* path) {
    return fetch_text(
        [&](Char* buffer, DWORD size) { return GetFullPathNameW(path, size, buffer, nullptr); });
}

Result<Path> real_path(const Char* path) {
    const auto opened = open_handle(nullptr, path, {}, Follow::yes);
    return opened.error ? Result<Path>{{}, opened.error} : final_path(opened.value.handle.get());
}

}  // namespace briskfs::platform
