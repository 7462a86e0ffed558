// The patterns of one ignore file, indexed so that an entry meets only the few that could match it.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/ignore/glob.h"

namespace briskfs::ignore {

// An entry to be judged, with its keys into the index of any `Rules`.
struct Candidate {
    Candidate(std::string_view entry_name, bool entry_is_directory);

    std::string_view name;
    bool is_directory;
    std::uint64_t bytes;                // A bit for each byte in the name. Some bytes share one.
    std::array<std::uint32_t, 4> keys;  // Of the name, its extension, last byte and first byte.
};

enum class Verdict : std::uint8_t { undecided, excluded, included };

class Rules {
public:
    Rules(std::string_view text, Case letter_case);

    [[nodiscard]] bool empty() const { return rules_.empty(); }

    // What the last matching pattern says. `directory` leads from the ignore file to the entry,
    // with a "/" after each name.
    [[nodiscard]] Verdict judge(std::string_view directory, const Candidate& candidate) const;

private:
    using Number = std::uint32_t;  // An index into rules_ plus one, or zero for no rule.

    struct Rule {
        Glob glob;
        bool negated;
        bool directories_only;
        bool anchored;
        Number previous = 0;      // The next earlier rule in the same chain.
        std::uint64_t bytes = 0;  // Those that a name must have, as in Candidate.
    };

    void add(std::string_view line, Case letter_case);
    void build_index();

    std::vector<Rule> rules_;
    std::vector<Number> chains_;  // The last rule for each key, modulo the size: a power of two.
    Number unindexed_ = 0;        // The last rule that has a wildcard at both ends.
};

}  // namespace briskfs::ignore
