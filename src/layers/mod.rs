//! Tests that the source keeps to the layers that `docs/architecture.md` describes.

mod imports;

use imports::{Imports, Sources};
use std::{collections::BTreeSet, path::Path};

/// From the top down. A module may import only from the rows below its own.
const LAYERS: [&[&str]; 17] = [
    &["cli"],
    &["daemon"],
    &["mcp", "console", "e2b"],
    &["config"],
    &["http", "client"],
    &["fleet"],
    &["api"],
    &["manager"],
    &["sandbox"],
    &["exec", "persist", "checkout"],
    &["disk"],
    &["instance", "activity"],
    &["node"],
    &["engine", "egress", "store", "history", "remotion"],
    &["workspace", "runner", "metrics", "vars", "task"],
    &["model", "protocol"],
    &["error"],
];

fn top_module(module: &str) -> &str {
    module.split("::").next().unwrap_or(module)
}

fn row_of(module: &str) -> usize {
    let name = top_module(module);
    LAYERS
        .iter()
        .position(|row| row.contains(&name))
        .unwrap_or_else(|| panic!("add `{name}` to LAYERS"))
}

fn imports_that_do_not_point_down(imports: &Imports) -> Vec<String> {
    let mut found = Vec::new();
    for (module, imported) in imports {
        let own_row = row_of(module);
        for other in imported {
            if top_module(module) != top_module(other) && row_of(other) <= own_row {
                found.push(format!("{module} imports {other}"));
            }
        }
    }
    found
}

/// Lists the modules from which a chain of imports leads back to themselves.
fn modules_in_circles(imports: &Imports) -> Vec<&str> {
    let leads_back = |start: &String| {
        let mut seen = BTreeSet::new();
        let mut to_visit = vec![start];
        while let Some(module) = to_visit.pop() {
            to_visit.extend(imports[module].iter().filter(|&other| seen.insert(other)));
        }
        seen.contains(start)
    };
    imports
        .keys()
        .filter(|module| leads_back(module))
        .map(String::as_str)
        .collect()
}

fn own_imports() -> Imports {
    Sources::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).imports()
}

#[test]
fn every_import_points_down_the_layers() {
    assert_eq!(imports_that_do_not_point_down(&own_imports()), [""; 0]);
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(modules_in_circles(&own_imports()), [""; 0]);
}

#[test]
fn the_architecture_page_lists_the_same_layers() {
    let page = include_str!("../../docs/architecture.md");
    let table = page.split("## Layers").nth(1).unwrap().split("\n## ").next().unwrap();
    let mut documented = Vec::new();
    for row in table.lines().filter(|line| line.starts_with("| `")) {
        let names = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        documented.push(names.collect::<Vec<_>>());
    }
    assert_eq!(documented, LAYERS);
}

#[test]
fn the_checks_see_through_each_way_of_naming_a_module() {
    let imports_with = |engine_source: &str| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("manager")).unwrap();
        for (path, source) in [
            ("lib.rs", "mod engine; mod manager; pub use manager::Pool;"),
            ("manager/mod.rs", "mod pool; pub use pool::Pool;"),
            ("manager/pool.rs", "use crate::engine::Engine; pub struct Pool;"),
            ("engine.rs", engine_source),
        ] {
            std::fs::write(folder.path().join(path), source).unwrap();
        }
        Sources::read(folder.path()).imports()
    };
    for source in [
        "use crate::manager::Pool;",
        "use crate::{manager::{Pool as Other}};",
        "use super::Pool;",
        "use crate::manager; fn f(_: manager::Pool) {}",
        "fn f() { crate::Pool::new(); }",
        "fn f() { assert!(matches!(x, crate::manager::Pool { .. })); }",
    ] {
        let imports = imports_with(source);
        let upward = imports_that_do_not_point_down(&imports);
        assert!(upward.contains(&"engine imports manager::pool".to_owned()), "{source}");
        assert_eq!(modules_in_circles(&imports), ["engine", "manager::pool"], "{source}");
    }
    let imports = imports_with("// crate::Pool\n#[cfg(test)] mod tests { use crate::Pool; }");
    assert!(imports_that_do_not_point_down(&imports).is_empty() && modules_in_circles(&imports).is_empty());
}
