// Both levels of matching, bytes against "*" and components against "**", go back only to the
// latest wildcard when they fail. That is enough: whatever an earlier one could take, so can it.
#include "core/ignore/glob.h"

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

using ByteSet = std::bitset<256>;
constexpr std::size_t none = std::string_view::npos;

// Under Case::ignored the text is folded before it meets the set, so a range gains its lower case.
void add_range(ByteSet& set, unsigned char first, unsigned char last, Case letter_case) {
    for (unsigned byte = first; byte <= last; ++byte) {
        set.set(letter_case == Case::ignored ? lower(static_cast<unsigned char>(byte)) : byte);
    }
}

bool add_named_class(ByteSet& set, std::string_view name, Case letter_case) {
    using namespace std::string_view_literals;
    // Pairs of first and last byte. Git's classes are ASCII, and its "space" has no VT or FF.
    static constexpr std::pair<std::string_view, std::string_view> classes[] = {
        {"alnum", "09AZaz"},   {"alpha", "AZaz"},
        {"blank", "  \t\t"},   {"cntrl", "\0\x1F\x7F\x7F"sv},
        {"digit", "09"},       {"graph", "!~"},
        {"lower", "az"},       {"print", " ~"},
        {"punct", "!/:@[`{~"}, {"space", "  \t\n\r\r"},
        {"upper", "AZ"},       {"xdigit", "09AFaf"},
    };
    for (const auto& [known, ranges] : classes) {
        if (known == name) {
            for (std::size_t index = 0; index < ranges.size(); index += 2) {
                add_range(set, ranges[index], ranges[index + 1], letter_case);
            }
            return true;
        }
    }
    return false;
}

// Takes a bracket expression, whose "[" is gone already, from the front of `text`.
std::optional<ByteSet> take_set(std::string_view& text, Case letter_case) {
    const bool negated = text.starts_with('!') || text.starts_with('^');
    text.remove_prefix(negated ? 1 : 0);
    ByteSet set;
    unsigned char range_start = 0;  // The previous member, if a range may start from it.
    std::size_t bracket = 0;        // The next "]", remembered so that parsing stays linear.
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text[at] == ']' && at > 0) {
            text.remove_prefix(at + 1);
            return negated ? ~set : set;
        }
        if (text.substr(at).starts_with("[:")) {
            bracket = bracket < at + 2 ? text.find(']', at + 2) : bracket;
            if (bracket != none && bracket > at + 2 && text[bracket - 1] == ':') {
                if (!add_named_class(set, text.substr(at + 2, bracket - at - 3), letter_case)) {
                    break;
                }
                at = bracket;
                range_start = 0;
                continue;
            }
        }
        const bool is_range =
            text[at] == '-' && range_start != 0 && at + 1 < text.size() && text[at + 1] != ']';
        at += is_range ? 1 : 0;
        at += text[at] == '\\' ? 1 : 0;
        if (at == text.size()) {
            break;
        }
        const auto byte = static_cast<unsigned char>(text[at]);
        if (is_range) {
            add_range(set, range_start, byte, letter_case);
        } else {
            set.set(byte);  // Git does not fold a single member.
        }
        range_start = is_range ? 0 : byte;
    }
    return std::nullopt;
}

}  // namespace

std::optional<Glob> Glob::compile(std::string_view pattern, Case letter_case) {
    Glob glob;
    glob.case_ = letter_case;
    glob.tokens_.reserve(pattern.size());
    while (!pattern.empty()) {
        const auto byte = static_cast<unsigned char>(pattern.front());
        pattern.remove_prefix(1);
        if (byte == '*') {
            const std::size_t more = std::min(pattern.find_first_not_of('*'), pattern.size());
            pattern.remove_prefix(more);
            glob.add_stars(more + 1, pattern);
        } else if (byte == '?') {
            glob.tokens_.push_back(any_byte);
        } else if (byte == '[') {
            const auto set = take_set(pattern, letter_case);
            if (!set) {
                return std::nullopt;
            }
            glob.tokens_.push_back(first_set + static_cast<Token>(glob.sets_.size()));
            glob.sets_.push_back(*set);
        } else if (byte == '\\') {
            if (pattern.empty()) {
                return std::nullopt;
            }
            // Git does not fold an escaped letter.
            glob.tokens_.push_back(static_cast<unsigned char>(pattern.front()));
            pattern.remove_prefix(1);
        } else {
            glob.tokens_.push_back(letter_case == Case::ignored ? lower(byte) : byte);
        }
    }
    const auto slash = std::find(glob.tokens_.rbegin(), glob.tokens_.rend(), Token{'/'});
    glob.name_start_ = static_cast<std::uint32_t>(glob.tokens_.rend() - slash);
    return glob;
}

void Glob::add_stars(std::size_t count, std::string_view rest) {
    const bool starts_component = count > 1 && (tokens_.empty() || tokens_.back() == '/');
    if (starts_component && rest.starts_with('/')) {
        tokens_.push_back(any_depth);
        return;
    }
    if (starts_component && (rest.empty() || rest.starts_with("\\/"))) {  // At least one component.
        tokens_.push_back(any_depth);
        tokens_.push_back('/');
    }
    tokens_.push_back(any_run);
}

inline bool Glob::accepts(Token token, char byte) const {
    auto value = static_cast<unsigned char>(byte);
    value = case_ == Case::ignored ? lower(value) : value;
    return token >= first_set ? sets_[token - first_set][value]
                              : token == value || token == any_byte;
}

bool Glob::matches_component(std::span<const Token> tokens, std::string_view name) const {
    // What follows the last star has a fixed length, so it needs no search.
    for (; !tokens.empty() && tokens.back() != any_run; name.remove_suffix(1)) {
        if (name.empty() || !accepts(tokens.back(), name.back())) {
            return false;
        }
        tokens = tokens.first(tokens.size() - 1);
    }
    if (tokens.empty()) {
        return name.empty();
    }
    std::size_t retry_token = none;
    std::size_t retry_at = 0;
    for (std::size_t token = 0, at = 0; token + 1 < tokens.size();) {
        if (tokens[token] == any_run) {
            retry_token = ++token;
            retry_at = at;
        } else if (at < name.size() && accepts(tokens[token], name[at])) {
            ++token;
            ++at;
        } else if (at < name.size() && retry_token != none) {
            token = retry_token;
            at = ++retry_at;
        } else {
            return false;
        }
    }
    return true;
}

bool Glob::matches_name(std::string_view name) const {
    return matches_component(std::span(tokens_).subspan(name_start_), name);
}

bool Glob::matches_directory(std::string_view directory) const {
    std::span<const Token> tokens = std::span(tokens_).first(name_start_);
    std::span<const Token> retry_tokens;
    std::string_view retry_directory;
    while (!tokens.empty() || !directory.empty()) {
        if (!tokens.empty() && tokens.front() == any_depth) {
            tokens = retry_tokens = tokens.subspan(2);
            retry_directory = directory;
            if (tokens.empty()) {
                return true;
            }
            continue;
        }
        if (directory.empty()) {
            return false;
        }
        const auto length =
            static_cast<std::size_t>(std::ranges::find(tokens, Token{'/'}) - tokens.begin());
        if (!tokens.empty() &&
            matches_component(tokens.first(length), take_until(directory, '/'))) {
            tokens = tokens.subspan(length + 1);
        } else if (!retry_tokens.empty()) {
            take_until(retry_directory, '/');
            tokens = retry_tokens;
            directory = retry_directory;
        } else {
            return false;
        }
    }
    return true;
}

bool Glob::matches(std::string_view path) const {
    const std::size_t name_start = path.rfind('/') + 1;
    return matches_name(path.substr(name_start)) && matches_directory(path.substr(0, name_start));
}

std::vector<std::string> Glob::name_literals() const {
    std::vector<std::string> literals(1);
    for (const Token token : std::span(tokens_).subspan(name_start_)) {
        if (token < any_byte) {
            literals.back().push_back(static_cast<char>(token));
        } else {
            literals.emplace_back();
        }
    }
    return literals;
}

}  // namespace briskfs::ignore
