//! Finds which source files each source file uses. Test code does not count.

use proc_macro2::{TokenStream, TokenTree};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};
use syn::{Item, UseTree, Visibility, visit::Visit};

/// For each module, such as `manager::pool`, the modules that define what it names.
pub type Imports = BTreeMap<String, BTreeSet<String>>;

/// A path such as `crate::manager::Pool`, word by word.
type Words = Vec<String>;

/// The crate's modules, by their path from the root.
pub struct Sources {
    modules: BTreeMap<Words, Module>,
}

#[derive(Default)]
struct Module {
    /// The names that `use` brings into the module, with their paths.
    aliases: BTreeMap<String, Words>,
    /// All paths that its code names. A `pub use` is not among them, because it only passes a name on.
    paths: Vec<Words>,
    children: Vec<String>,
}

impl Sources {
    pub fn read(folder: &Path) -> Self {
        let mut sources = Self {
            modules: BTreeMap::new(),
        };
        sources.add(Words::new(), &folder.join("lib.rs"), folder);
        sources
    }

    fn add(&mut self, name: Words, file: &Path, children_folder: &Path) {
        let mut module = Module::default();
        module.visit_file(&syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap());
        for child in &module.children {
            let folder = children_folder.join(child);
            let file = if folder.is_dir() {
                folder.join("mod.rs")
            } else {
                folder.with_extension("rs")
            };
            self.add([&name[..], std::slice::from_ref(child)].concat(), &file, &folder);
        }
        self.modules.insert(name, module);
    }

    /// The root only lists modules and exports, so it is left out.
    pub fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (name, module) in self.modules.iter().filter(|(name, _)| !name.is_empty()) {
            let used = module.paths.iter().map(|path| self.resolve(name, path));
            let others = used.filter(|other| other != name && !other.is_empty());
            imports.insert(name.join("::"), others.map(|other| other.join("::")).collect());
        }
        imports
    }

    /// Follows a path from a module to the module that defines it. A local name, or one of another
    /// crate, gives the module in which the search ended.
    fn resolve(&self, from: &[String], path: &[String]) -> Words {
        let Some((first, rest)) = path.split_first() else {
            return from.to_vec();
        };
        let module = &self.modules[from];
        match first.as_str() {
            "crate" => self.resolve(&[], rest),
            "self" => self.resolve(from, rest),
            "super" => self.resolve(&from[..from.len() - 1], rest),
            _ if module.children.contains(first) => self.resolve(&[from, &path[..1]].concat(), rest),
            _ => match module.aliases.get(first) {
                Some(target) if self.is_in_this_crate(from, target) => self.resolve(from, &[target, rest].concat()),
                _ => from.to_vec(),
            },
        }
    }

    fn is_in_this_crate(&self, from: &[String], path: &[String]) -> bool {
        ["crate", "self", "super"].contains(&path[0].as_str()) || self.modules[from].children.contains(&path[0])
    }
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_export: bool) {
        let with = |word: &syn::Ident| [prefix, &[word.to_string()]].concat();
        let (alias, path) = match tree {
            UseTree::Path(path) => return self.add_use(&with(&path.ident), &path.tree, is_export),
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_use(prefix, tree, is_export));
            }
            UseTree::Name(name) if name.ident == "self" => (prefix[prefix.len() - 1].clone(), prefix.to_vec()),
            UseTree::Name(name) => (name.ident.to_string(), with(&name.ident)),
            UseTree::Rename(rename) => (rename.rename.to_string(), with(&rename.ident)),
            UseTree::Glob(_) => ("*".to_owned(), prefix.to_vec()),
        };
        if !is_export {
            self.paths.push(path.clone());
        }
        self.aliases.insert(alias, path);
    }

    /// A macro's arguments are not parsed, so paths are picked from its tokens.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let mut path = Words::new();
        let mut colons = 0;
        for token in tokens {
            match token {
                TokenTree::Punct(mark) if mark.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(word) if colons == 2 => path.push(word.to_string()),
                TokenTree::Ident(word) => self.add_path(std::mem::replace(&mut path, vec![word.to_string()])),
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                _ => {}
            }
            colons = 0;
        }
        self.add_path(path);
    }

    /// A single word is a local name or has been imported, so it adds nothing.
    fn add_path(&mut self, path: Words) {
        if path.len() > 1 {
            self.paths.push(path);
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(module) if module.attrs.iter().any(is_cfg_test) => {}
            Item::Mod(module) if module.content.is_none() => self.children.push(module.ident.to_string()),
            Item::Use(import) => self.add_use(&[], &import.tree, !matches!(import.vis, Visibility::Inherited)),
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.add_paths_in(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, attribute: &syn::MetaList) {
        self.add_paths_in(attribute.tokens.clone());
    }
}

fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    attribute.path().is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|word| word == "test")
}
