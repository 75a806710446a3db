//! The shape of `src/`: no import cycles, and each outside system named in one place only.
//!
//! Comments, help text and code under `#[cfg(test)]` do not count.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Lit, UseTree, Visibility};

use crate::support::repo;

/// A path such as `crate::node::Gpu`, in segments.
type Segments = Vec<String>;

/// For each file or folder, the others that it uses, each with the items that it takes from there.
type Graph = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

#[derive(Default)]
struct Module {
    /// Counted from `src/`.
    file: String,
    defined: BTreeSet<String>,
    types: Vec<String>,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    /// The paths that it uses. A re-export is not a use.
    used: BTreeSet<Segments>,
    strings: Vec<String>,
    children: Vec<syn::ItemMod>,
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Segments, is_use: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_use);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), is_use));
            }
            UseTree::Glob(_) => return self.globs.push(path),
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" {
            path.push(name.to_string());
            if is_use {
                self.used.insert(path.clone());
            }
        }
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }

    /// Finds the paths and strings in the arguments of a macro or an attribute.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut marks) = (Segments::new(), String::new());
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    marks.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if marks == "::" => path.push(name.to_string()),
                TokenTree::Ident(_) if marks == "." => {} // A field or a method.
                TokenTree::Ident(name) => {
                    self.used.insert(std::mem::replace(&mut path, vec![name.to_string()]));
                }
                TokenTree::Literal(literal) => self.visit_lit(&Lit::new(literal)),
                TokenTree::Group(group) => self.scan(group.stream()),
            }
            marks.clear();
        }
        self.used.insert(path);
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|cfg| cfg.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Mod(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if is_for_tests(attributes) {
            return;
        }
        let name = name.map(ToString::to_string);
        self.defined.extend(name.clone());
        match item {
            Item::Mod(child) => self.children.push(child.clone()),
            Item::Use(item) => {
                self.import(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited));
            }
            Item::Const(item) if item.ident.to_string().contains("HELP") => {}
            Item::Enum(_) | Item::Struct(_) | Item::Trait(_) => {
                self.types.extend(name);
                visit::visit_item(self, item);
            }
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        let strings = self.strings.len();
        visit::visit_attribute(self, attribute);
        if ["doc", "arg", "command"].iter().any(|help| attribute.path().is_ident(help)) {
            self.strings.truncate(strings);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.used.insert(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.scan(tokens.clone());
    }

    fn visit_lit(&mut self, literal: &Lit) {
        self.strings.extend(match literal {
            Lit::Str(text) => Some(text.value()),
            Lit::CStr(text) => Some(text.value().to_string_lossy().into()),
            Lit::ByteStr(text) => Some(String::from_utf8_lossy(&text.value()).into()),
            _ => None,
        });
    }
}

/// Every module of the library, by its path from the root.
#[derive(Default)]
struct Library(BTreeMap<Segments, Module>);

impl Library {
    fn read() -> Library {
        let mut library = Library::default();
        library.add_file(&[], "lib.rs");
        library
    }

    fn add_file(&mut self, path: &[String], file: &str) {
        let text = std::fs::read_to_string(repo("src").join(file)).unwrap();
        self.add(path, file, &syn::parse_file(&text).unwrap().items);
    }

    fn add(&mut self, path: &[String], file: &str, items: &[Item]) {
        let mut module = Module { file: file.into(), ..Module::default() };
        items.iter().for_each(|item| module.visit_item(item));
        for child in &module.children {
            let path = [path, &[child.ident.to_string()]].concat();
            let stem = path.join("/");
            match &child.content {
                Some((_, items)) => self.add(&path, file, items),
                None if repo(&format!("src/{stem}.rs")).exists() => {
                    self.add_file(&path, &format!("{stem}.rs"));
                }
                None => self.add_file(&path, &format!("{stem}/mod.rs")),
            }
        }
        self.0.insert(path.into(), module);
    }

    /// The file that defines what `path` means in the module `at`, and its name there. A module,
    /// a local variable and an item of another crate have none.
    fn resolve(&self, at: &[String], path: &[String], depth: usize) -> Option<(&str, String)> {
        let (name, rest) = path.split_first()?;
        if depth > 16 {
            return None; // Imports that lead to each other, such as `use maud::maud`.
        }
        let module = &self.0[at];
        let follow = |at: &[String], path: &[String]| self.resolve(at, path, depth + 1);
        let child = [at, &path[..1]].concat();
        match name.as_str() {
            "crate" => follow(&[], rest),
            "self" => follow(at, rest),
            "super" => follow(at.split_last()?.1, rest),
            _ if !rest.is_empty() && self.0.contains_key(&child) => {
                // A type that a macro defines is not among the module's items.
                let is_unlisted_type = rest[0].starts_with(char::is_uppercase)
                    && !self.0[&child].imports.contains_key(&rest[0]);
                let unlisted = is_unlisted_type.then(|| (&*self.0[&child].file, rest[0].clone()));
                follow(&child, rest).or(unlisted)
            }
            // In `plan::input`, `plan` is a module even if a function has that name too.
            _ if module.defined.contains(name)
                && (rest.is_empty() || name.starts_with(char::is_uppercase)) =>
            {
                Some((&module.file, name.clone()))
            }
            _ if module.imports.contains_key(name) => {
                follow(at, &[&module.imports[name], rest].concat())
            }
            _ if module.globs.iter().any(|glob| glob[0] == *name) => None,
            _ => module.globs.iter().find_map(|glob| {
                follow(at, &[glob, path].concat()).filter(|(file, item)| self.lists(file, item))
            }),
        }
    }

    fn lists(&self, file: &str, item: &str) -> bool {
        self.0.values().any(|module| module.file == file && module.defined.contains(item))
    }

    /// Who uses whom, among the parts that `part_of` sorts the files into.
    fn graph(&self, part_of: fn(&str) -> &str) -> Graph {
        let mut graph = Graph::new();
        for (at, module) in &self.0 {
            for (file, item) in module.used.iter().filter_map(|path| self.resolve(at, path, 0)) {
                let (user, used) = (part_of(&module.file), part_of(file));
                if user != used {
                    let edges = graph.entry(user.into()).or_default();
                    edges.entry(used.into()).or_default().insert(item);
                }
            }
        }
        graph
    }
}

fn reachable<'a>(graph: &'a Graph, start: &'a String) -> BTreeSet<&'a String> {
    let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
    while let Some(next) = queue.pop() {
        if seen.insert(next) {
            queue.extend(graph.get(next).into_iter().flat_map(BTreeMap::keys));
        }
    }
    seen
}

fn assert_no_cycle(graph: &Graph) {
    let cycle_through = |part| {
        let mut members = reachable(graph, part);
        members.retain(|other| reachable(graph, other).contains(part));
        members
    };
    let cycles: BTreeSet<_> = graph.keys().map(cycle_through).collect();
    let mut report = String::new();
    for members in cycles.iter().filter(|members| members.len() > 1) {
        report += "\nA cycle:\n";
        for &user in members {
            for (used, items) in graph[user].iter().filter(|(used, _)| members.contains(used)) {
                report += &format!("  {user} uses {used}: {items:?}\n");
            }
        }
    }
    assert!(report.is_empty(), "{report}");
}

/// Asserts that `find` finds something only in files whose paths start with one of `homes`.
fn assert_only_in(homes: &[&str], find: impl Fn(&Module) -> Vec<&String>) {
    let mut report = String::new();
    for module in Library::read().0.values() {
        let found = BTreeSet::from_iter(find(module));
        if !found.is_empty() && !homes.iter().any(|home| module.file.starts_with(home)) {
            report += &format!("  {}: {found:?}\n", module.file);
        }
    }
    assert!(report.is_empty(), "These belong in {homes:?}:\n{report}");
}

/// The crates that a module names, of those whose names start with one of `families`.
fn crates_named<'a>(module: &'a Module, families: &[&str]) -> Vec<&'a String> {
    let paths = module.used.iter().chain(module.imports.values()).chain(&module.globs);
    let roots = paths.filter_map(|path| path.first());
    roots.filter(|root| families.iter().any(|family| root.starts_with(family))).collect()
}

#[test]
fn paths_are_followed_through_re_exports_to_the_defining_file() {
    let graph = Library::read().graph(|file| file);
    assert!(graph["node/gpu.rs"]["node/ids.rs"].contains("Uuid"));
    assert!(graph["discover/cores.rs"].values().any(|items| items.contains("home_node")));
    assert!(!graph.contains_key("internal.rs"), "a re-export is not a use");
}

#[test]
fn no_files_import_each_other() {
    assert_no_cycle(&Library::read().graph(|file| file));
}

#[test]
fn no_top_level_folders_import_each_other() {
    assert_no_cycle(&Library::read().graph(|file| file.split('/').next().unwrap()));
}

#[test]
fn a_folder_uses_only_those_above_it_in_the_architectures_table() {
    let page = std::fs::read_to_string(crate::support::repo("docs/architecture.md")).unwrap();
    let table = page.split_once("| In `src/` |").unwrap().1;
    let rows = table.lines().take_while(|line| !line.is_empty());
    let cells = rows.filter_map(|row| row.split('|').nth(1));
    let names = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    let order: Vec<&str> = names.map(|name| name.trim_end_matches('/')).collect();
    let row = |name: &str| {
        order.iter().position(|known| *known == name).unwrap_or_else(|| panic!("no row for {name}"))
    };
    let library = Library::read();
    for (user, uses) in library.graph(|file| file.split('/').next().unwrap()) {
        for (used, items) in uses {
            assert!(row(&used) <= row(&user), "{user} uses {used}: {items:?}");
        }
    }
}

#[test]
fn no_two_types_share_a_name() {
    let library = Library::read();
    let mut files: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for module in library.0.values() {
        for name in &module.types {
            files.entry(name).or_default().push(&module.file);
        }
    }
    files.retain(|_, files| files.len() > 1);
    assert!(files.is_empty(), "{files:#?}");
}

#[test]
fn only_slurms_folders_spell_its_variables() {
    assert_only_in(&["site/scheduler/slurm", "site/launcher/srun"], |module| {
        module.strings.iter().filter(|text| text.contains("SLURM_")).collect()
    });
}

#[test]
fn only_the_command_line_names_clap() {
    assert_only_in(&["cli/"], |module| crates_named(module, &["clap"]));
}

#[test]
fn only_nvidias_folder_names_its_libraries_and_variables() {
    let variable = regex_lite::Regex::new("^CUDA_[A-Z0-9_]+$").unwrap();
    assert_only_in(&["gpu/nvidia/"], |module| crates_named(module, &["nvml_wrapper", "cudarc"]));
    // HIP reads CUDA's mask too.
    assert_only_in(&["gpu/nvidia/", "gpu/mask.rs", "node/vendor.rs"], |module| {
        module.strings.iter().filter(|text| variable.is_match(text)).collect()
    });
}
