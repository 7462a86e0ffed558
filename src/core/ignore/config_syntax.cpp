#include "core/ignore/config_syntax.h"

#include <charconv>

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

bool is_blank(char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_letter(char byte) { return lower(byte) >= 'a' && lower(byte) <= 'z'; }
bool is_in_name(char byte) { return is_letter(byte) || is_digit(byte) || byte == '-'; }

class Parser {
public:
    explicit Parser(std::string_view text) : text_(without_bom(text)) {}

    bool parse(const std::function<bool(const Setting&)>& take) {
        while (!text_.empty()) {
            const char byte = next();
            if (byte == '#' || byte == ';') {
                take_until(text_, '\n');
            } else if (byte == '[') {
                if (!read_section()) {
                    return false;
                }
            } else if (byte != '\n' && !is_blank(byte)) {
                Setting setting;
                if (!is_letter(byte) || !read_setting(byte, setting) || !take(setting)) {
                    return false;
                }
            }
        }
        return true;
    }

private:
    // Every setting repeats its section, so an endless one would make parsing quadratic.
    static constexpr std::size_t longest_section = 8192;

    // Both CRLF and the end of the text read as a newline.
    char next() {
        text_.remove_prefix(text_.starts_with("\r\n") ? 1 : 0);
        if (text_.empty()) {
            return '\n';
        }
        const char byte = text_.front();
        text_.remove_prefix(1);
        return byte;
    }

    char skip_blanks(char byte) {
        while (is_blank(byte)) {
            byte = next();
        }
        return byte;
    }

    bool read_section() {
        section_.clear();
        char byte = next();
        for (; is_in_name(byte) || byte == '.'; byte = next()) {
            section_.push_back(static_cast<char>(lower(byte)));
        }
        if (is_blank(byte)) {
            if (skip_blanks(byte) != '"') {
                return false;
            }
            section_.push_back('.');
            for (byte = next(); byte != '"'; byte = next()) {
                byte = byte == '\\' ? next() : byte;
                if (byte == '\n') {
                    return false;
                }
                section_.push_back(byte);
            }
            byte = next();
        }
        return byte == ']' && !section_.empty() && section_.size() <= longest_section;
    }

    bool read_setting(char byte, Setting& setting) {
        setting.key = section_ + '.';
        for (; is_in_name(byte); byte = next()) {
            setting.key.push_back(static_cast<char>(lower(byte)));
        }
        byte = skip_blanks(byte);
        return byte == '\n' || (byte == '=' && read_value(setting.value.emplace()));
    }

    bool read_value(std::string& value) {
        bool quoted = false;
        std::size_t length = 0;  // Without trailing blanks.
        for (char byte = next(); byte != '\n'; byte = next()) {
            if (!quoted && (byte == '#' || byte == ';')) {
                take_until(text_, '\n');
                break;
            }
            if (!quoted && is_blank(byte)) {
                value.append(value.empty() ? 0 : 1, byte);
                continue;
            }
            if (byte == '"') {
                quoted = !quoted;
            } else if (byte != '\\') {
                value.push_back(byte);
            } else if (byte = next(); byte != '\n') {
                const std::size_t escape = std::string_view("tbn\\\"").find(byte);
                if (escape == std::string_view::npos) {
                    return false;
                }
                value.push_back("\t\b\n\\\""[escape]);
            }
            length = value.size();
        }
        value.resize(std::min(length, value.find('\0')));
        return !quoted;
    }

    std::string_view text_;
    std::string section_;
};

// Takes 'one word', in which \' or \! may stand between two quoted parts.
std::string take_quoted(std::string_view& text) {
    std::string word;
    while (text.starts_with('\'')) {
        text.remove_prefix(1);
        word += take_until(text, '\'');
        if (text.size() > 1 && text.front() == '\\') {
            word += text[1];
            text.remove_prefix(2);
        }
    }
    return word;
}

}  // namespace

bool parse_config(std::string_view text, const std::function<bool(const Setting&)>& take) {
    return Parser(text).parse(take);
}

std::vector<Setting> parse_parameters(std::string_view text) {
    std::vector<Setting> settings;
    for (; text.starts_with('\''); take_until(text, ' ')) {
        Setting setting{take_quoted(text), std::nullopt};
        if (text.starts_with("='")) {
            text.remove_prefix(1);
            setting.value = take_quoted(text);
        } else if (const std::size_t equals = setting.key.find('='); equals != std::string::npos) {
            setting.value = setting.key.substr(equals + 1);  // Before git 2.31: 'key=value'.
            setting.key.resize(equals);
        }
        setting.key = canonical_key(std::move(setting.key));
        settings.push_back(std::move(setting));
    }
    return settings;
}

std::optional<bool> parse_boolean(std::string_view text) {
    if (spells(text, "true") || spells(text, "yes") || spells(text, "on")) {
        return true;
    }
    if (text.empty() || spells(text, "false") || spells(text, "no") || spells(text, "off")) {
        return false;
    }
    // Any number that fits an int: decimal, octal or hexadecimal, and perhaps with a unit.
    text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
    text.remove_prefix(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
    const bool is_hexadecimal = take_prefix(text, "0x") || take_prefix(text, "0X");
    const int base = is_hexadecimal ? 16 : text.starts_with('0') ? 8 : 10;
    std::uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
    const std::string_view unit = text.substr(static_cast<std::size_t>(end - text.data()));
    const unsigned shift = spells(unit, "k")   ? 10
                           : spells(unit, "m") ? 20
                           : spells(unit, "g") ? 30
                                               : 0;
    if (error != std::errc() || (shift == 0 && !unit.empty()) || number > (0x7FFFFFFFU >> shift)) {
        return std::nullopt;
    }
    return number != 0;
}

std::string canonical_key(std::string key) {
    const std::size_t first_dot = key.find('.');
    const std::size_t last_dot = key.rfind('.');
    for (std::size_t index = 0; index < key.size(); ++index) {
        if (index < first_dot || index > last_dot) {
            key[index] = static_cast<char>(lower(key[index]));
        }
    }
    return key;
}

}  // namespace briskfs::ignore
