// Many path patterns, matched together one directory at a time.
//
// The patterns form a tree of their components, in which "a/b/*.c" and "a/*.o" share the node for
// "a". A `Position` is the set of nodes that the names of a directory's path lead to. It is worked
// out once for each directory, from that of its parent. An entry then meets only the components
// that follow those nodes, so patterns about other directories cost it nothing.
//
// The node of a "**" is reached together with its parent, and no name leads out of it. A position
// holds each node once, so no pattern can make the work grow faster than its own length.
#pragma once

#include <unordered_map>

#include "core/ignore/glob_index.h"

namespace briskfs::ignore {

class PatternTree {
public:
    using Node = GlobIndex::Number;      // The root is 0.
    using Position = std::vector<Node>;  // Sorted. Empty if nothing below can match.

    class Builder {
    public:
        // Returns the node at which the pattern ends. Equal patterns end at the same one.
        Node add(std::vector<Glob> components);

    private:
        friend class PatternTree;
        Node child(Node parent, Glob glob);

        std::vector<GlobIndex::Member> nodes_;  // All but the root. Siblings form a set.
        std::unordered_multimap<std::size_t, Node> by_hash_;
    };

    PatternTree() = default;
    explicit PatternTree(Builder builder);

    [[nodiscard]] Position top() const;
    [[nodiscard]] Position descend(const Position& position, const Name& directory) const;

    // Calls `take` with each node that `name` leads to, perhaps more than once.
    template <typename Take>
    void find(const Position& position, const Name& name, Take take) const {
        for (const Node node : position) {
            children_.find(node, name, take);
        }
    }

private:
    void reach(Node node, Position& position) const;

    GlobIndex children_;
    std::vector<Node> any_depth_;  // For each node its "**" child, or 0. That of a "**" is itself.
};

// Whether one pattern matches all of `path`, whose separator is "/".
bool path_matches(std::string_view pattern, std::string_view path, Case letter_case);

}  // namespace briskfs::ignore
