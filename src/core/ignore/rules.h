// The lines of one ignore file, and what they say of an entry.
#pragma once

#include "core/ignore/pattern_tree.h"

namespace briskfs::ignore {

enum class Verdict : std::uint8_t { undecided, excluded, included };

class Rules {
public:
    using Position = PatternTree::Position;

    Rules(std::string_view text, Case letter_case);

    // Gives the positions: at the top for the file's own directory, and then one name at a time.
    [[nodiscard]] const PatternTree& patterns() const { return patterns_; }

    // What the last matching pattern says of an entry in the directory at `position`.
    [[nodiscard]] Verdict judge(const Position& position, const Name& name,
                                bool is_directory) const;

private:
    // Twice a rule's number, plus one if it is negated. So the last rule ranks highest, and 0 is
    // none.
    using Rank = std::uint32_t;

    // The last rules that end at one node.
    struct Ending {
        Rank for_file = 0;
        Rank for_directory = 0;
    };

    void add(std::string_view line, Rank rank, Case letter_case, PatternTree::Builder& builder);

    PatternTree patterns_;
    std::vector<Ending> endings_;  // For each node.
};

}  // namespace briskfs::ignore
