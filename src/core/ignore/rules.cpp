#include "core/ignore/rules.h"

#include "core/ignore/text.h"

namespace briskfs::ignore {
namespace {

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

Rules::Rules(std::string_view text, Case letter_case) {
    PatternTree::Builder builder;
    Rank rank = 0;
    for (text = without_bom(text); !text.empty();) {
        std::string_view line = take_until(text, '\n');
        line.remove_suffix(line.ends_with('\r') ? 1 : 0);
        rank += 2;
        if (!line.starts_with('#')) {
            add(without_trailing_spaces(take_until(line, '\0')), rank, letter_case, builder);
        }
    }
    patterns_ = PatternTree(std::move(builder));
}

void Rules::add(std::string_view line, Rank rank, Case letter_case, PatternTree::Builder& builder) {
    if (line.starts_with('!')) {
        line.remove_prefix(1);
        ++rank;
    }
    const bool directories_only = line.ends_with('/');
    line.remove_suffix(directories_only ? 1 : 0);
    const bool anchored = line.find('/') != std::string_view::npos;
    line.remove_prefix(line.starts_with('/') ? 1 : 0);
    auto components = line.empty() ? std::nullopt : Glob::compile(line, letter_case);
    if (!components) {
        return;
    }
    if (!anchored) {
        components->insert(components->begin(), Glob::any_depth());
    }
    // A node is newer than those above it, so this makes room for them too.
    const PatternTree::Node node = builder.add(std::move(*components));
    endings_.resize(std::max<std::size_t>(endings_.size(), node + 1));
    endings_[node].for_directory = rank;
    if (!directories_only) {
        endings_[node].for_file = rank;
    }
}

Verdict Rules::judge(const Position& position, const Name& name, bool is_directory) const {
    Rank last = 0;
    patterns_.find(position, name, [&](PatternTree::Node node) {
        last =
            std::max(last, is_directory ? endings_[node].for_directory : endings_[node].for_file);
    });
    if (last == 0) {
        return Verdict::undecided;
    }
    return last % 2 == 1 ? Verdict::included : Verdict::excluded;
}

}  // namespace briskfs::ignore
