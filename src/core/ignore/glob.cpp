// A match that fails goes back only to the latest "*". That is enough: whatever an earlier one
// could take, so can it.
#include "core/ignore/glob.h"

#include <span>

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

// The length of the separator at the front of `text`, if there is one. It may be escaped.
std::size_t separator_length(std::string_view text) {
    return text.starts_with('/') ? 1 : text.starts_with("\\/") ? 2 : 0;
}

}  // namespace

std::optional<std::vector<Glob>> Glob::compile(std::string_view pattern, Case letter_case) {
    std::vector<Glob> globs;
    while (true) {
        const std::size_t stars = std::min(pattern.find_first_not_of('*'), pattern.size());
        const std::string_view rest = pattern.substr(stars);
        if (stars > 1 && (rest.empty() || separator_length(rest) != 0)) {
            globs.push_back(any_depth());
            // Unless a plain "/" follows, the stars are also a "*": at least one component.
            if (rest.starts_with('/')) {
                pattern = rest.substr(1);
                continue;
            }
        }
        Glob glob(letter_case);
        if (!glob.take_component(pattern)) {
            return std::nullopt;
        }
        globs.push_back(std::move(glob));
        if (pattern.empty()) {
            return globs;
        }
        pattern.remove_prefix(separator_length(pattern));
    }
}

Glob Glob::any_depth() {
    Glob glob(Case::exact);
    glob.spans_directories_ = true;
    return glob;
}

// Takes all up to the next separator from the front of `pattern`. False if that is malformed.
bool Glob::take_component(std::string_view& pattern) {
    tokens_.reserve(std::min(pattern.find('/'), pattern.size()));
    while (!pattern.empty() && separator_length(pattern) == 0) {
        const auto byte = static_cast<unsigned char>(pattern.front());
        pattern.remove_prefix(1);
        if (byte == '*') {
            pattern.remove_prefix(std::min(pattern.find_first_not_of('*'), pattern.size()));
            tokens_.push_back(any_run);
        } else if (byte == '?') {
            tokens_.push_back(any_byte);
        } else if (byte == '[') {
            const auto set = take_set(pattern, case_);
            if (!set) {
                return false;
            }
            tokens_.push_back(first_set + static_cast<Token>(sets_.size()));
            sets_.push_back(*set);
        } else if (byte == '\\') {
            if (pattern.empty()) {
                return false;
            }
            // Git does not fold an escaped letter.
            tokens_.push_back(static_cast<unsigned char>(pattern.front()));
            pattern.remove_prefix(1);
        } else {
            tokens_.push_back(case_ == Case::ignored ? lower(byte) : byte);
        }
    }
    return true;
}

inline bool Glob::accepts(Token token, char byte) const {
    auto value = static_cast<unsigned char>(byte);
    value = case_ == Case::ignored ? lower(value) : value;
    return token >= first_set ? sets_[token - first_set][value]
                              : token == value || token == any_byte;
}

bool Glob::matches(std::string_view name) const {
    std::span<const Token> tokens = tokens_;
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

std::vector<std::string> Glob::literals() const {
    std::vector<std::string> literals(1);
    for (const Token token : tokens_) {
        if (token < any_byte) {
            literals.back().push_back(static_cast<char>(token));
        } else {
            literals.emplace_back();
        }
    }
    return literals;
}

std::size_t Glob::hash() const {
    std::size_t value = 0;
    for (const Token token : tokens_) {
        value = (value * 16777619U) +
                (token >= first_set ? std::hash<ByteSet>{}(sets_[token - first_set]) : token);
    }
    return value;
}

}  // namespace briskfs::ignore
