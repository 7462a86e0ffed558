#include "core/ignore/glob_index.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <utility>

namespace briskfs::ignore {
namespace {

// Each letter has one bit for both cases, apart from those of digits and punctuation.
std::uint64_t bytes_in(std::string_view text) {
    std::uint64_t bits = 0;
    for (const char byte : text) {
        const auto value = static_cast<unsigned char>(byte);
        bits |= std::uint64_t{1} << ((value & 31U) | ((value & 64U) >> 1U));
    }
    return bits;
}

}  // namespace

Name::Name(std::string_view name)
    : text(name), bytes(bytes_in(name)), hash(GlobIndex::hash_of(GlobIndex::whole, name)) {}

GlobIndex::GlobIndex(std::vector<Member> members)
    : members_(std::move(members)), links_(members_.size()),
      chains_(std::bit_ceil(4 * members_.size())), sets_(members_.size() + 1) {
    std::vector<std::uint32_t> chain_lengths(chains_.size());
    for (Number number = 1; number <= members_.size(); ++number) {
        if (!members_[number - 1].glob.is_any_depth()) {
            file(number, chain_lengths);
        }
    }
}

std::uint32_t GlobIndex::hash_of(Place place, std::string_view piece) {
    return place == at_end ? std::accumulate(piece.rbegin(), piece.rend(), empty_hash, extended)
                           : std::accumulate(piece.begin(), piece.end(), empty_hash, extended);
}

// Takes the piece that the fewest globs share so far, so that what tells them apart becomes the
// key.
void GlobIndex::file(Number number, std::span<std::uint32_t> chain_lengths) {
    const auto& [glob, set_number] = members_[number - 1];
    Link& link = links_[number - 1];
    Place best_place = nowhere;
    std::size_t best_length = 0;
    std::uint64_t best_cost = std::numeric_limits<std::uint64_t>::max();
    const auto consider = [&, set = set_number](Place place, std::string_view piece) {
        const std::uint32_t key = key_of(set, place, hash_of(place, piece));
        std::uint64_t cost = chain_lengths[key & (chains_.size() - 1)];
        // Every name meets the globs that have no piece. A piece inside is sought at every byte of
        // a name, so it must save more than a few matches.
        cost = place == nowhere ? 4 + (4 * cost) : place == inside ? 32 + (255 * cost) : cost;
        if (cost < best_cost || (cost == best_cost && piece.size() > best_length)) {
            best_cost = cost;
            best_place = place;
            best_length = piece.size();
            link.key = key;
        }
    };
    const std::vector<std::string> literals = glob.literals();
    for (const std::string& literal : literals) {
        const std::string_view text = literal;
        const std::size_t length = std::min(text.size(), longest_piece);
        link.bytes |= bytes_in(text);
        if (literals.size() == 1) {
            consider(whole, text);
        } else if (text.empty()) {
            consider(nowhere, text);
        } else if (&literal == &literals.front()) {
            consider(at_start, text.substr(0, length));
        } else if (&literal == &literals.back()) {
            consider(at_end, text.substr(text.size() - length));
        } else {
            consider(inside, text.substr(0, length));
        }
    }
    Set& set = sets_[set_number];
    set.has_members = true;
    if (best_place < whole) {
        set.lengths[best_place] |= std::uint64_t{1} << (best_length - 1);
    }
    const std::size_t chain = link.key & (chains_.size() - 1);
    link.next = std::exchange(chains_[chain], number);
    ++chain_lengths[chain];
}

}  // namespace briskfs::ignore
