#include "core/ignore/rules.h"

#include <bit>

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

enum Key : std::uint8_t { whole_name, extension, last_byte, first_byte };

// FNV-1a, blind to case so that it serves both kinds of rules. A collision only costs a match.
std::uint32_t hash(Key key, std::string_view text) {
    std::uint32_t value = 2166136261U + key * 0x9E3779B9U;
    for (const char byte : text) {
        value = (value ^ (static_cast<unsigned char>(byte) | 0x20U)) * 16777619U;
    }
    return value ^ (value >> 15U);
}

// Each letter has one bit for both cases, apart from those of digits and punctuation.
std::uint64_t bytes_in(std::string_view text) {
    std::uint64_t bits = 0;
    for (const char byte : text) {
        const auto value = static_cast<unsigned char>(byte);
        bits |= std::uint64_t{1} << ((value & 31U) | ((value & 64U) >> 1U));
    }
    return bits;
}

std::string_view after_last_dot(std::string_view name) { return name.substr(name.rfind('.') + 1); }

// The most selective key that every matching name has.
std::optional<std::uint32_t> key_for(const std::vector<std::string>& literals) {
    const std::string_view start = literals.front();
    const std::string_view end = literals.back();
    if (literals.size() == 1) {
        return hash(whole_name, start);
    }
    if (end.find('.') != std::string_view::npos) {
        return hash(extension, after_last_dot(end));
    }
    if (!end.empty()) {
        return hash(last_byte, end.substr(end.size() - 1));
    }
    if (!start.empty()) {
        return hash(first_byte, start.substr(0, 1));
    }
    return std::nullopt;
}

std::string_view without_trailing_spaces(std::string_view line) {
    std::size_t end = 0;
    for (std::size_t at = 0; at < line.size(); ++at) {
        if (line[at] != ' ') {
            at += line[at] == '\\' ? 1 : 0;
            end = at + 1;
        }
    }
    return line.substr(0, end);
}

}  // namespace

Candidate::Candidate(std::string_view entry_name, bool entry_is_directory)
    : name(entry_name), is_directory(entry_is_directory), bytes(bytes_in(name)),
      keys{hash(whole_name, name), hash(extension, after_last_dot(name)),
           hash(last_byte, name.substr(name.empty() ? 0 : name.size() - 1)),
           hash(first_byte, name.substr(0, 1))} {}

Rules::Rules(std::string_view text, Case letter_case) {
    for (text = without_bom(text); !text.empty();) {
        std::string_view line = take_until(text, '\n');
        line.remove_suffix(line.ends_with('\r') ? 1 : 0);
        if (!line.starts_with('#')) {
            add(without_trailing_spaces(take_until(line, '\0')), letter_case);
        }
    }
    build_index();
}

void Rules::add(std::string_view line, Case letter_case) {
    const bool negated = line.starts_with('!');
    line.remove_prefix(negated ? 1 : 0);
    const bool directories_only = line.ends_with('/');
    line.remove_suffix(directories_only ? 1 : 0);
    const bool anchored = line.find('/') != std::string_view::npos;
    line.remove_prefix(line.starts_with('/') ? 1 : 0);
    if (line.empty()) {
        return;
    }
    if (auto glob = Glob::compile(line, letter_case)) {
        rules_.push_back({std::move(*glob), negated, directories_only, anchored});
    }
}

void Rules::build_index() {
    chains_.resize(std::bit_ceil(4 * rules_.size()));
    Number number = 0;
    for (Rule& rule : rules_) {
        const std::vector<std::string> literals = rule.glob.name_literals();
        for (const std::string& literal : literals) {
            rule.bytes |= bytes_in(literal);
        }
        const auto key = key_for(literals);
        Number& chain = key ? chains_[*key & (chains_.size() - 1)] : unindexed_;
        rule.previous = std::exchange(chain, ++number);
    }
}

Verdict Rules::judge(std::string_view directory, const Candidate& candidate) const {
    Number last_match = 0;
    const auto search = [&](Number number) {
        while (number > last_match) {
            const Rule& rule = rules_[number - 1];
            if ((rule.bytes & ~candidate.bytes) == 0 &&
                (candidate.is_directory || !rule.directories_only) &&
                rule.glob.matches_name(candidate.name) &&
                (!rule.anchored || rule.glob.matches_directory(directory))) {
                last_match = number;
            }
            number = rule.previous;
        }
    };
    for (const std::uint32_t key : candidate.keys) {
        search(chains_[key & (chains_.size() - 1)]);
    }
    search(unindexed_);
    if (last_match == 0) {
        return Verdict::undecided;
    }
    return rules_[last_match - 1].negated ? Verdict::included : Verdict::excluded;
}

}  // namespace briskfs::ignore
