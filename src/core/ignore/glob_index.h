// Finds the few globs that could match a name, among any number of them.
//
// Each glob is filed under one piece of plain text that every name that it matches must have: the
// whole name, a start, an end, or a piece inside. A name is then looked up by those of its own
// pieces that have a length in use. So the time depends on the name, and on how many globs share a
// piece, but not on how many there are.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "core/ignore/glob.h"

namespace briskfs::ignore {

// A name, with what any `GlobIndex` needs to know of it.
struct Name {
    explicit Name(std::string_view name);

    std::string_view text;
    std::uint64_t bytes;  // A bit for each byte in the name. Some bytes share one.
    std::uint32_t hash;
};

// Holds many sets of globs in one table, because most sets are tiny.
class GlobIndex {
public:
    using Number = std::uint32_t;  // Of a glob or a set. No glob has the number 0.

    struct Member {
        Glob glob;
        Number set;
    };

    GlobIndex() = default;

    // A glob's number is its position in `members` plus one. Sets are numbered up to the same.
    explicit GlobIndex(std::vector<Member> members);

    [[nodiscard]] bool is_empty(Number set) const { return !sets_[set].has_members; }

    // Calls `take` with the number of each glob in `set` that matches, perhaps more than once.
    template <typename Take> void find(Number set, const Name& name, Take take) const {
        const auto search = [&](Place place, std::uint32_t hash) {
            const std::uint32_t key = key_of(set, place, hash);
            for (Number number = chains_[key & (chains_.size() - 1)]; number != 0;) {
                const Link& link = links_[number - 1];
                if (link.key == key && (link.bytes & ~name.bytes) == 0 &&
                    members_[number - 1].set == set &&
                    members_[number - 1].glob.matches(name.text)) {
                    take(number);
                }
                number = link.next;
            }
        };
        const auto search_pieces = [&](Place place, auto byte, const auto& end) {
            std::uint32_t hash = empty_hash;
            for (auto lengths = sets_[set].lengths[place]; lengths != 0 && byte != end;
                 lengths >>= 1U, ++byte) {
                hash = extended(hash, *byte);
                if ((lengths & 1U) != 0) {
                    search(place, hash);
                }
            }
        };
        search(whole, name.hash);
        search_pieces(at_start, name.text.begin(), name.text.end());
        search_pieces(at_end, name.text.rbegin(), name.text.rend());
        if (sets_[set].lengths[inside] != 0) {
            for (auto byte = name.text.begin(); byte != name.text.end(); ++byte) {
                search_pieces(inside, byte, name.text.end());
            }
        }
        search(nowhere, empty_hash);
    }

private:
    friend struct Name;

    enum Place : std::uint8_t { at_start, at_end, inside, whole, nowhere };

    static constexpr std::size_t longest_piece = 64;
    static constexpr std::uint32_t empty_hash = 2166136261U;

    struct Set {
        std::array<std::uint64_t, 3>
            lengths{};  // For each place, bit 0 is for a piece of one byte.
        bool has_members = false;
    };

    struct Link {
        std::uint64_t bytes = 0;  // Those that a name must have, as in Name.
        std::uint32_t key = 0;
        Number next = 0;
    };

    // FNV-1a, blind to case so that it serves both kinds of globs. A collision only costs a match.
    static constexpr std::uint32_t extended(std::uint32_t hash, char byte) {
        return (hash ^ (static_cast<unsigned char>(byte) | 0x20U)) * 16777619U;
    }

    static constexpr std::uint32_t key_of(Number set, Place place, std::uint32_t hash) {
        const std::uint64_t all = (std::uint64_t{(set * 8) + place} << 32U) | hash;
        const std::uint64_t mixed = all * 0x9E3779B97F4A7C15U;
        return static_cast<std::uint32_t>((mixed >> 32U) ^ (mixed >> 49U));
    }

    static std::uint32_t hash_of(Place place, std::string_view piece);
    void file(Number number, std::span<std::uint32_t> chain_lengths);

    std::vector<Member> members_;
    std::vector<Link> links_;     // One for each member.
    std::vector<Number> chains_;  // The last member for each key, modulo the size: a power of two.
    std::vector<Set> sets_;
};

}  // namespace briskfs::ignore
