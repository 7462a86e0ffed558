#include "core/ignore/pattern_tree.h"

#include "core/ignore/text.h"

namespace briskfs::ignore {

PatternTree::Node PatternTree::Builder::add(std::vector<Glob> components) {
    Node node = 0;
    bool follows_any_depth = false;
    for (Glob& glob : components) {
        const bool is_any_depth = glob.is_any_depth();
        if (!is_any_depth || !follows_any_depth) {
            node = child(node, std::move(glob));
        }
        follows_any_depth = is_any_depth;
    }
    return node;
}

PatternTree::Node PatternTree::Builder::child(Node parent, Glob glob) {
    const std::size_t hash = glob.hash() + (std::size_t{parent} * 0x9E3779B9U);
    for (auto [known, end] = by_hash_.equal_range(hash); known != end; ++known) {
        const GlobIndex::Member& member = nodes_[known->second - 1];
        if (member.set == parent && member.glob == glob) {
            return known->second;
        }
    }
    nodes_.push_back({std::move(glob), parent});
    return by_hash_.emplace(hash, static_cast<Node>(nodes_.size()))->second;
}

PatternTree::PatternTree(Builder builder) : any_depth_(builder.nodes_.size() + 1) {
    for (Node node = 1; node < any_depth_.size(); ++node) {
        if (const GlobIndex::Member& member = builder.nodes_[node - 1];
            member.glob.is_any_depth()) {
            any_depth_[member.set] = any_depth_[node] = node;
        }
    }
    children_ = GlobIndex(std::move(builder.nodes_));
}

void PatternTree::reach(Node node, Position& position) const {
    if (!children_.is_empty(node)) {
        position.push_back(node);
    }
    if (any_depth_[node] != 0) {
        position.push_back(any_depth_[node]);
    }
}

PatternTree::Position PatternTree::top() const {
    Position position;
    reach(0, position);
    return position;
}

PatternTree::Position PatternTree::descend(const Position& position, const Name& directory) const {
    Position below;
    for (const Node node : position) {
        if (node != 0 && any_depth_[node] == node) {
            below.push_back(node);
        }
    }
    find(position, directory, [&](Node node) { reach(node, below); });
    std::ranges::sort(below);
    below.erase(std::ranges::unique(below).begin(), below.end());
    return below;
}

bool path_matches(std::string_view pattern, std::string_view path, Case letter_case) {
    auto components = Glob::compile(pattern, letter_case);
    if (!components) {
        return false;
    }
    PatternTree::Builder builder;
    const PatternTree::Node end = builder.add(std::move(*components));
    const PatternTree tree(std::move(builder));
    PatternTree::Position position = tree.top();
    while (path.find('/') != std::string_view::npos) {
        position = tree.descend(position, Name(take_until(path, '/')));
    }
    bool matches = false;
    tree.find(position, Name(path), [&](PatternTree::Node node) { matches |= node == end; });
    return matches;
}

}  // namespace briskfs::ignore
