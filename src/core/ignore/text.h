// Git works on bytes, which are UTF-8 where the OS has wide names. This is the way to and from
// them.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "core/base/path.h"

namespace briskfs::ignore {

// Git folds ASCII letters only.
constexpr unsigned char lower(unsigned char byte) {
    return byte >= 'A' && byte <= 'Z' ? static_cast<unsigned char>(byte - 'A' + 'a') : byte;
}

// Whether `text` is `word`, which is in lower case, in any mix of cases.
template <typename Unit> bool spells(std::basic_string_view<Unit> text, std::string_view word) {
    return std::ranges::equal(text, word, [](Unit unit, char letter) {
        return unit == static_cast<Unit>(letter) ||
               (unit >= 'A' && unit <= 'Z' && unit + 32 == letter);
    });
}

inline std::string_view without_bom(std::string_view text) {
    return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// Removes the text up to the next `delimiter`, and the delimiter, from the front of `text`.
inline std::string_view take_until(std::string_view& text, char delimiter) {
    const std::string_view piece = text.substr(0, text.find(delimiter));
    text.remove_prefix(std::min(piece.size() + 1, text.size()));
    return piece;
}

// Removes `prefix` from the front of `text`, if it is there.
inline bool take_prefix(std::string_view& text, std::string_view prefix) {
    const bool found = text.starts_with(prefix);
    text.remove_prefix(found ? prefix.size() : 0);
    return found;
}

std::string to_bytes(PathView text);
std::string to_slashed_bytes(PathView path);  // With "/" for every separator.
Path to_path(std::string_view bytes);

// Room for the bytes of one name: 255 UTF-16 units on Windows, and nothing elsewhere.
using NameBuffer = std::array<char, platform::is_windows ? 1024 : 1>;

// As `to_bytes`, without allocating. The result points into `name` or `buffer`.
std::string_view name_bytes(PathView name, NameBuffer& buffer);

}  // namespace briskfs::ignore
