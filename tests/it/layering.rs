//! The shape of `src`, read from its text.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// A place may name only those in later rows.
const LAYERS: [&[&str]; 11] = [
    &["cli"],
    &["batch"],
    &["runtime"],
    &["engine"],
    &["constraint"],
    &["text", "model"],
    &["backend"],
    &["weights"],
    &["source"],
    &["store"],
    &["error"],
];

type Module = Vec<String>;

/// Each module's code, without comments and tests.
fn modules() -> BTreeMap<Module, String> {
    fn visit(path: &Path, module: Module, found: &mut BTreeMap<Module, String>) {
        let Ok(entries) = fs::read_dir(path) else {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = code.lines().filter(|it| !it.trim_start().starts_with("//"));
            found.insert(module, Vec::from_iter(lines).join("\n"));
            return;
        };
        for path in entries.map(|entry| entry.unwrap().path()) {
            let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let is_code = path.is_dir() || path.extension().is_some_and(|it| it == "rs");
            if is_code && !["tests", "benchmarks", "lib", "main"].contains(&&*name) {
                let own = (name != "mod").then_some(name);
                visit(&path, module.iter().cloned().chain(own).collect(), found);
            }
        }
    }
    let mut found = BTreeMap::new();
    visit(Path::new("src"), Vec::new(), &mut found);
    found
}

/// The paths within the crate that `code` names, from the crate's root.
fn paths(module: &Module, code: &str) -> Vec<Module> {
    let group = Regex::new(r"([\w:]+::)\{([^{}]*)\}").unwrap();
    let mut code = code.to_owned();
    while let Some(found) = group.captures(&code) {
        let items = found[2]
            .split(',')
            .map(|it| format!("{}{}", &found[1], it.trim()));
        let (range, flat) = (found.get_match().range(), Vec::from_iter(items).join(", "));
        code.replace_range(range, &flat);
    }
    let path = Regex::new(r"(?:(?-u:\b)use |(?-u:\b)(?<start>crate|super|self)::)[\w:]*").unwrap();
    let absolute = |text: &str| {
        let mut path = module.clone();
        for part in text.trim_start_matches("use ").split("::") {
            match part {
                "crate" => path.clear(),
                "super" => _ = path.pop(),
                "self" | "" => {}
                name => path.push(name.to_owned()),
            }
        }
        path
    };
    let imports = Regex::new(r"(?m)^pub\S* use ([^;]+);").unwrap();
    let exported = imports
        .captures_iter(&code)
        .flat_map(|it| Vec::from_iter(it[1].split(", ").map(absolute)));
    (path
        .find_iter(&code)
        .map(|it| absolute(it.as_str()))
        .chain(exported))
    .collect()
}

#[test]
fn only_the_command_line_knows_flags_prints_or_sets_the_environment() {
    let pattern =
        r"(?-u:\b)(clap|indicatif|e?print(ln)?!|dbg!|stdout\(|stderr\(|set_var|process::exit)";
    let forbidden = Regex::new(pattern).unwrap();
    for (module, code) in modules().iter().filter(|(module, _)| module[0] != "cli") {
        assert_eq!(
            forbidden.find(code).map(|it| it.as_str()),
            None,
            "{module:?}"
        );
    }
}

#[test]
fn each_place_names_only_those_below_it() {
    let depth = |place: &str| LAYERS.iter().position(|row| row.contains(&place)).unwrap();
    for (module, code) in modules() {
        for path in paths(&module, &code).iter().filter(|it| !it.is_empty()) {
            let is_allowed = path[0] == module[0] || depth(&path[0]) > depth(&module[0]);
            assert!(is_allowed, "{module:?} names {path:?}");
        }
    }
}

/// A file may name what its own folder's `mod.rs` defines.
#[test]
fn no_files_import_each_other_in_a_circle() {
    let modules = modules();
    let named = BTreeMap::from_iter(modules.iter().map(|(it, code)| (it, paths(it, code))));
    // Follows re-exports to the file that defines the item.
    let home = |path: &Module| {
        let mut path = path.clone();
        loop {
            let length = (1..=path.len()).rfind(|&n| modules.contains_key(&path[..n]))?;
            let module = path[..length].to_vec();
            let leads_on = |it: &&Module| {
                it.last() == path.get(length) && it.len() > length + 1 && it.starts_with(&module)
            };
            match named[&module]
                .iter()
                .find(leads_on)
                .filter(|it| **it != path)
            {
                Some(source) => path = source.clone(),
                None => return Some(module),
            }
        }
    };
    let mut imports = BTreeMap::from_iter(named.iter().map(|(&module, paths)| {
        let homes = paths.iter().filter_map(home);
        (
            module,
            BTreeSet::from_iter(homes.filter(|it| !module.starts_with(it))),
        )
    }));
    assert!(imports.values().map(BTreeSet::len).sum::<usize>() > modules.len());
    // Takes away the files that import nothing that is left, or that nothing left imports.
    loop {
        let left = imports.clone();
        imports.retain(|module, targets| {
            targets.iter().any(|it| left.contains_key(it))
                && left.values().any(|it| it.contains(*module))
        });
        if imports.len() == left.len() {
            break;
        }
    }
    assert_eq!(
        Vec::from_iter(imports.keys().map(|it| it.join("/"))),
        [""; 0]
    );
}
