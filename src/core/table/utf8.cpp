#include "core/table/utf8.h"

#include <array>
#include <bit>

namespace briskfs {

namespace {

bool is_surrogate(std::uint32_t code) { return code >= 0xD800 && code <= 0xDFFF; }

void append_escape(std::string& out, char letter, std::uint32_t value, unsigned digits) {
    out.append({'\\', letter});
    while (digits-- > 0) {
        out.push_back("0123456789abcdef"[(value >> (4 * digits)) & 15U]);
    }
}

// The length of the character beyond ASCII that `text` starts with, or 0 if it starts with none.
std::size_t character_length(std::string_view text) {
    constexpr std::array<std::uint32_t, 5> lowest{0, 0, 0x80, 0x800, 0x10000};  // For each length.
    const auto first = static_cast<std::uint8_t>(text[0]);
    const auto length = static_cast<std::size_t>(std::countl_one(first));
    if (length < 2 || length > 4 || length > text.size()) {
        return 0;
    }
    std::uint32_t code = first & (0x7FU >> length);
    for (const char next : text.substr(1, length - 1)) {
        const auto byte = static_cast<std::uint8_t>(next);
        if ((byte & 0xC0U) != 0x80) {
            return 0;
        }
        code = (code << 6U) | (byte & 0x3FU);
    }
    return code >= lowest[length] && code <= 0x10FFFF && !is_surrogate(code) ? length : 0;
}

void append_character(std::string& out, std::uint32_t code) {
    if (code < 0x80) {
        out.push_back(static_cast<char>(code));
        return;
    }
    unsigned following = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
    out.push_back(static_cast<char>((0xFF80U >> following) | (code >> (6 * following))));
    while (following-- > 0) {
        out.push_back(static_cast<char>(0x80U | ((code >> (6 * following)) & 0x3FU)));
    }
}

void append_utf16(std::string& out, std::wstring_view name, bool escapes) {
    const auto unit = [&](std::size_t index) {
        return index < name.size() ? static_cast<std::uint16_t>(name[index]) : 0U;
    };
    for (std::size_t index = 0; index < name.size(); ++index) {
        std::uint32_t code = unit(index);
        if ((code & 0xFC00U) == 0xD800 && (unit(index + 1) & 0xFC00U) == 0xDC00) {
            code = 0x10000 + ((code & 0x3FFU) << 10U) + (unit(++index) & 0x3FFU);
        }
        if (escapes && is_surrogate(code)) {
            append_escape(out, 'u', code, 4);
        } else {
            append_character(out, code);
        }
    }
}

}  // namespace

void append_as_text(std::string& out, std::string_view name) {
    std::size_t valid = 0;
    while (valid < name.size()) {
        const auto byte = static_cast<std::uint8_t>(name[valid]);
        if (byte < 0x80) {
            ++valid;
        } else if (const std::size_t length = character_length(name.substr(valid)); length > 0) {
            valid += length;
        } else {
            append_escape(out.append(name.substr(0, valid)), 'x', byte, 2);
            name.remove_prefix(std::exchange(valid, 0) + 1);
        }
    }
    out.append(name);
}

void append_as_text(std::string& out, std::wstring_view name) { append_utf16(out, name, true); }

void append_as_bytes(std::string& out, std::string_view name) { out.append(name); }

void append_as_bytes(std::string& out, std::wstring_view name) { append_utf16(out, name, false); }

}  // namespace briskfs
