#include "core/ignore/filter.h"

#include "core/ignore/config.h"
#include "core/ignore/rules.h"
#include "core/ignore/spelling.h"
#include "core/ignore/text.h"

namespace briskfs {

using ignore::Case;
using ignore::Origin;
using ignore::Verdict;

// What `gitignore` needs.
struct Filter::Options {
    ignore::Environment environment;
    Path root;  // An absolute prefix, with the links through which the caller reached it.
};

// One ignore file as it applies in one directory, and through `weaker` all that it overrides.
struct Filter::Layer {
    Layer(std::shared_ptr<const ignore::Rules> file, ignore::Rules::Position at, Layers next)
        : rules(std::move(file)), position(std::move(at)), weaker(std::move(next)) {}

    // Frees the chain in a loop, because it can be as long as the tree is deep.
    ~Layer() {
        while (weaker.use_count() == 1) {
            weaker = std::shared_ptr(weaker->weaker);
        }
    }

    static void add(Layers& layers, std::string_view text, Case letter_case) {
        if (text.empty()) {
            return;
        }
        auto file = std::make_shared<const ignore::Rules>(text, letter_case);
        if (auto top = file->patterns().top(); !top.empty()) {
            layers = std::make_shared<const Layer>(std::move(file), std::move(top), layers);
        }
    }

    // Drops the files that have nothing to say inside `directory`. Most positions do not change, so
    // the end of the chain is shared with the parent directory.
    static void descend(Layers& layers, const ignore::Name& directory) {
        std::vector<std::pair<const Layer*, ignore::Rules::Position>> moved;
        std::size_t changed = 0;
        for (const Layer* layer = layers.get(); layer != nullptr; layer = layer->weaker.get()) {
            moved.emplace_back(layer, layer->rules->patterns().descend(layer->position, directory));
            changed = moved.back().second == layer->position ? changed : moved.size();
        }
        Layers below = changed == 0 ? layers : moved[changed - 1].first->weaker;
        while (changed-- > 0) {
            if (auto& [layer, at] = moved[changed]; !at.empty()) {
                below = std::make_shared<const Layer>(layer->rules, std::move(at), below);
            }
        }
        layers = std::move(below);
    }

    static bool excludes(const Layers& layers, const ignore::Name& name, bool is_directory) {
        for (const Layer* layer = layers.get(); layer != nullptr; layer = layer->weaker.get()) {
            if (const Verdict verdict = layer->rules->judge(layer->position, name, is_directory);
                verdict != Verdict::undecided) {
                return verdict == Verdict::excluded;
            }
        }
        return false;
    }

    std::shared_ptr<const ignore::Rules> rules;
    ignore::Rules::Position position;
    Layers weaker;
};

namespace {

// Blind to case, as the filesystem may be: opening the name settles it.
bool may_hold(const platform::Entries* entries, std::string_view name) {
    if (entries == nullptr) {
        return true;
    }
    for (std::size_t index = 0; index < entries->items.size(); ++index) {
        if (ignore::spells(entries->name(index), name)) {
            return true;
        }
    }
    return false;
}

std::string read_gitignore(const ignore::Reader& reader, PathView directory = {}) {
    return reader.read(join(directory, ascii_path(".gitignore")), Origin::work_tree);
}

}  // namespace

Filter::Pointer Filter::create(const Path& root, const std::vector<Path>& exclude, bool gitignore,
                               std::vector<Failure>& failures) {
    std::string lines;
    for (const Path& pattern : exclude) {
        lines.append(ignore::to_bytes(pattern)).push_back('\n');
    }
    auto filter = std::make_shared<Filter>();
    Layer::add(filter->exclude_, lines, Case::exact);
    if (!gitignore) {
        return filter->exclude_ ? filter : nullptr;
    }
    const auto real_root = platform::real_path(root.c_str());
    const Path prefix = as_prefix(real_root.value);
    filter->options_ = std::make_shared<const Options>(
        Options{ignore::Environment::capture(), ignore::spelling_of(root, prefix)});
    if (!real_root.error) {  // The scan reports a root that it cannot open.
        filter->start_at(prefix, failures);
    }
    return filter;
}

// Comes down from the top of the work tree to the root, as a scan from there would.
void Filter::start_at(const Path& real_root, std::vector<Failure>& failures) {
    const auto [top, repository] =
        ignore::work_tree_around(real_root, options_->environment, failures);
    const auto opened =
        platform::Directory().open(top.c_str(), platform::Follow::yes, platform::Purpose::resolve);
    if (opened.error) {
        return;
    }
    const ignore::Reader reader{opened.value, top, failures};
    start_work_tree(reader, repository,
                    options_->root == real_root ? top
                                                : ignore::spelling_above(options_->root, top));
    Path above;
    for (const PathView directory : components(PathView(real_root).substr(top.size()))) {
        Layer::add(git_files_, read_gitignore(reader, above), letter_case_);
        const std::string bytes = ignore::to_bytes(directory);
        const ignore::Name name(bytes);
        if (git_ignores(name, true)) {
            root_is_ignored_ = true;
            break;
        }
        Layer::descend(git_files_, name);
        above = join(above, directory);
    }
}

// No rule of an outer repository reaches into an inner one.
void Filter::start_work_tree(const ignore::Reader& reader,
                             const std::optional<ignore::Repository>& repository,
                             const Path& spelling) {
    const ignore::Config config =
        ignore::load_config({reader, options_->environment, repository, spelling});
    letter_case_ = config.letter_case;
    git_files_ = nullptr;
    if (!config.excludes_file.empty()) {
        Layer::add(git_files_, reader.read(config.excludes_file, Origin::user), letter_case_);
    }
    if (repository) {
        const Path info = join(repository->common_directory, ascii_path("info"));
        Layer::add(git_files_, reader.read(join(info, ascii_path("exclude")), Origin::repository),
                   letter_case_);
    }
}

Filter::Pointer Filter::enter(const Pointer& outer, const platform::Directory& directory,
                              PathView prefix, PathView relative, const platform::Entries* entries,
                              std::vector<Failure>& failures) {
    if (!outer || outer->root_is_ignored_) {
        return outer;
    }
    auto filter = std::make_shared<Filter>(*outer);
    if (!relative.empty()) {
        ignore::NameBuffer buffer;
        const PathView own_name = split(relative.substr(0, relative.size() - 1)).name;
        const ignore::Name name(ignore::name_bytes(own_name, buffer));
        Layer::descend(filter->exclude_, name);
        Layer::descend(filter->git_files_, name);
    }
    if (filter->options_) {
        const ignore::Reader reader{directory, prefix, failures};
        if (!relative.empty() && may_hold(entries, ".git")) {
            if (const auto repository = ignore::repository_at(reader)) {
                filter->start_work_tree(reader, repository, join(filter->options_->root, relative));
            }
        }
        if (may_hold(entries, ".gitignore")) {
            Layer::add(filter->git_files_, read_gitignore(reader), filter->letter_case_);
        }
    }
    return filter;
}

bool Filter::excludes(PathView /*relative*/, PathView name, bool is_directory) const {
    ignore::NameBuffer buffer;
    const ignore::Name entry(ignore::name_bytes(name, buffer));
    return (options_ && (root_is_ignored_ || git_ignores(entry, is_directory))) ||
           Layer::excludes(exclude_, entry, is_directory);
}

bool Filter::git_ignores(const ignore::Name& name, bool is_directory) const {
    const bool is_git =
        letter_case_ == Case::ignored ? ignore::spells(name.text, ".git") : name.text == ".git";
    return is_git || Layer::excludes(git_files_, name, is_directory);
}

}  // namespace briskfs
