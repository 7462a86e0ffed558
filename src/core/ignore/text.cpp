#include "core/ignore/text.h"

#include <bit>

namespace briskfs::ignore {
namespace {

// A Windows name may hold an unpaired surrogate, which the library's converters refuse.
template <typename Sink> void encode_utf8(PathView text, Sink put) {
    const auto unit = [&](std::size_t index) -> std::uint32_t {
        return index < text.size() ? static_cast<std::make_unsigned_t<Char>>(text[index]) : 0;
    };
    for (std::size_t index = 0; index < text.size(); ++index) {
        std::uint32_t code = unit(index);
        if ((code & 0xFC00U) == 0xD800 && (unit(index + 1) & 0xFC00U) == 0xDC00) {
            code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(++index) & 0x3FFU);
        }
        unsigned more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
        put(static_cast<char>(more == 0 ? code : (0xFF80U >> more) | (code >> (6 * more))));
        while (more-- > 0) {
            put(static_cast<char>(0x80U | ((code >> (6 * more)) & 0x3FU)));
        }
    }
}

template <typename Unit>
std::string_view bytes_in(std::basic_string_view<Unit> name, NameBuffer& buffer) {
    if constexpr (std::is_same_v<Unit, char>) {
        return name;
    } else {
        std::size_t size = 0;
        encode_utf8(name.substr(0, buffer.size() / 3), [&](char byte) { buffer[size++] = byte; });
        return {buffer.data(), size};
    }
}

}  // namespace

std::string to_bytes(PathView text) {
    std::string bytes;
    if constexpr (platform::is_windows) {
        encode_utf8(text, [&](char byte) { bytes.push_back(byte); });
    } else {
        bytes.assign(text.begin(), text.end());
    }
    return bytes;
}

std::string to_slashed_bytes(PathView path) {
    std::string bytes = to_bytes(path);
    std::ranges::replace(bytes, static_cast<char>(platform::separator), '/');
    return bytes;
}

Path to_path(std::string_view bytes) {
    if constexpr (!platform::is_windows) {
        return {bytes.begin(), bytes.end()};
    }
    Path path;
    for (std::size_t index = 0; index < bytes.size();) {
        const auto first = static_cast<unsigned char>(bytes[index++]);
        auto length = static_cast<unsigned>(std::countl_one(first));
        std::uint32_t code = first & (0x7FU >> length);
        for (; length > 1 && index < bytes.size(); --length) {
            code = (code << 6U) | (static_cast<unsigned char>(bytes[index++]) & 0x3FU);
        }
        if (code >= 0x10000) {
            path.push_back(static_cast<Char>(0xD800 + ((code - 0x10000) >> 10U)));
            code = 0xDC00 + (code & 0x3FFU);
        }
        path.push_back(static_cast<Char>(code));
    }
    return path;
}

std::string_view name_bytes(PathView name, NameBuffer& buffer) { return bytes_in(name, buffer); }

}  // namespace briskfs::ignore
