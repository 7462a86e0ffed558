// Git's wildcard patterns, matched without recursion in time pattern length × path length.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace briskfs::ignore {

enum class Case : bool { exact, ignored };

class Glob {
public:
    // A pattern for a whole path. Empty if it is malformed: to git, such a one matches nothing.
    static std::optional<Glob> compile(std::string_view pattern, Case letter_case);

    // The pattern's last component, and all those before it. In `directory`, a "/" follows each
    // name.
    [[nodiscard]] bool matches_name(std::string_view name) const;
    [[nodiscard]] bool matches_directory(std::string_view directory) const;

    [[nodiscard]] bool matches(std::string_view path) const;

    // The runs of plain bytes in the last component, split at each wildcard. So there is one for a
    // literal name, and the first is empty if the component starts with a wildcard.
    [[nodiscard]] std::vector<std::string> name_literals() const;

private:
    using Token = std::uint32_t;  // A byte, or one of these:
    static constexpr Token any_byte = 256;
    static constexpr Token any_run = 257;
    static constexpr Token any_depth = 258;  // Zero or more whole components. A "/" follows it.
    static constexpr Token first_set = 259;  // Plus an index into sets_.

    void add_stars(std::size_t count, std::string_view rest);
    [[nodiscard]] bool accepts(Token token, char byte) const;
    [[nodiscard]] bool matches_component(std::span<const Token> tokens,
                                         std::string_view name) const;

    std::vector<Token> tokens_;
    std::vector<std::bitset<256>> sets_;
    std::uint32_t name_start_ = 0;  // Where the last component starts in tokens_.
    Case case_ = Case::exact;
};

}  // namespace briskfs::ignore
