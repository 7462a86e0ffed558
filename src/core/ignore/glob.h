// Git's wildcard patterns, one path component at a time. A match needs no recursion, and takes at
// most the pattern's length times the name's.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace briskfs::ignore {

enum class Case : bool { exact, ignored };

class Glob {
public:
    // One for each component of `pattern`. None if it is malformed: to git, it matches nothing.
    static std::optional<std::vector<Glob>> compile(std::string_view pattern, Case letter_case);

    // A "**", which stands for zero or more whole components. It is never the last of a pattern.
    static Glob any_depth();
    [[nodiscard]] bool is_any_depth() const { return spans_directories_; }

    [[nodiscard]] bool matches(std::string_view name) const;

    // The runs of plain bytes, split at each wildcard. So there is one for a literal name, and the
    // first is empty if the glob starts with a wildcard.
    [[nodiscard]] std::vector<std::string> literals() const;

    bool operator==(const Glob&) const = default;
    [[nodiscard]] std::size_t hash() const;

private:
    using Token = std::uint32_t;  // A byte, or one of these:
    static constexpr Token any_byte = 256;
    static constexpr Token any_run = 257;
    static constexpr Token first_set = 258;  // Plus an index into sets_.

    explicit Glob(Case letter_case) : case_(letter_case) {}

    [[nodiscard]] bool take_component(std::string_view& pattern);
    [[nodiscard]] bool accepts(Token token, char byte) const;

    std::vector<Token> tokens_;
    std::vector<std::bitset<256>> sets_;
    Case case_;
    bool spans_directories_ = false;
};

}  // namespace briskfs::ignore
