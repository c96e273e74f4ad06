//! The rules of the tree that the compiler does not keep.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use highbar_hal::console::MessageId;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn read(path: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"))
}

/// The paths and texts of the files that match one of git's patterns, in which `*` spans folders.
fn files(pattern: &str) -> Vec<(String, String)> {
    let arguments = ["ls-files", "--cached", "--others", "--exclude-standard", pattern];
    let listing = Command::new("git").current_dir(ROOT).args(arguments).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert!(!listing.is_empty(), "no file matches {pattern}");
    let present = listing.lines().filter(|path| Path::new(ROOT).join(path).exists());
    present.map(|path| (path.to_owned(), read(path))).collect()
}

/// The Rust files that match, without their tests.
fn sources(pattern: &str) -> impl Iterator<Item = (String, String)> {
    let is_product = |path: &str| !path.contains("tests") && !path.starts_with("tools/");
    files(pattern).into_iter().filter(move |(path, _)| is_product(path)).map(|(path, text)| {
        let end = text.find("#[cfg(test)]\nmod tests {").unwrap_or(text.len());
        (path, text[..end].to_owned())
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// One of the tables of `docs/architecture.md` in which imports point down.
struct Layers(Vec<(String, usize)>);

impl Layers {
    fn under(heading: &str, folder: &str) -> Self {
        let page = read("docs/architecture.md");
        let rows = page.lines().skip_while(|line| !line.starts_with(heading)).skip(2);
        let mut layers = Vec::new();
        for (depth, row) in rows.take_while(|line| line.starts_with('|')).enumerate() {
            for name in row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2) {
                let path = format!("{folder}{}", name.trim_end_matches('/'));
                let exists = |ending| Path::new(ROOT).join(format!("{path}{ending}")).exists();
                assert!(exists("") || exists(".rs"), "the layout names {path}, which is gone");
                layers.push((path, depth));
            }
        }
        assert!(!layers.is_empty(), "the layout has no table {heading}");
        Self(layers)
    }

    /// The row of the innermost entry that holds `path`.
    fn depth(&self, path: &str) -> Option<usize> {
        let path = Path::new(path.trim_end_matches(".rs"));
        let holders = self.0.iter().filter(|(entry, _)| path.starts_with(entry));
        holders.max_by_key(|(entry, _)| entry.len()).map(|(_, depth)| *depth)
    }
}

#[test]
fn crates_import_only_what_is_below_them() {
    let layers = Layers::under("| Path |", "");
    let workspace = read("Cargo.toml");
    let crates: Vec<_> = workspace
        .lines()
        .filter_map(|line| line.split_once(" = { path = \""))
        .map(|(name, rest)| (name, rest.split('"').next().unwrap()))
        .collect();
    assert!(crates.iter().any(|(name, _)| *name == "highbar-store"));
    let depth = |folder| layers.depth(&format!("{folder}/src"));
    for (user, folder) in crates.iter().filter(|(_, folder)| !folder.starts_with("tests")) {
        let own = depth(folder).unwrap_or_else(|| panic!("the layout lacks {folder}"));
        let manifest = read(&format!("{folder}/Cargo.toml"));
        let lines = manifest.lines().take_while(|line| *line != "[dev-dependencies]");
        let keys: BTreeSet<_> = lines.filter_map(|line| line.split(['.', ' ']).next()).collect();
        for (used, folder) in crates.iter().filter(|(name, _)| keys.contains(name)) {
            assert!(depth(folder) >= Some(own), "{user} imports {used}, which is above it");
        }
    }
}

#[test]
fn the_cores_modules_import_only_what_is_below_them() {
    let layers = Layers::under("| In `kernel/` |", "kernel/");
    let mut upward = BTreeSet::new();
    for (path, text) in sources("kernel/*.rs") {
        let (Some(own), Some((folder, _))) = (layers.depth(&path), path.split_once("/src/")) else {
            continue;
        };
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        let paths = code.flat_map(|line| line.split("crate::").skip(1));
        for module in paths.filter_map(|rest| words(rest).next()) {
            if layers.depth(&format!("{folder}/src/{module}")).is_some_and(|depth| depth < own) {
                upward.insert(format!("{path} imports {module}"));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

/// A file's module, as a path: `hal/src/disk` for `hal/src/disk.rs` and for `hal/src/disk/mod.rs`.
fn module_of(file: &str) -> PathBuf {
    let endings = ["/mod.rs", "/lib.rs", "/main.rs", ".rs"];
    endings.into_iter().find_map(|ending| file.strip_suffix(ending)).unwrap().into()
}

/// What a file names from `crate::` or `super::`, each as a path in the manner of [`module_of`].
fn imports(file: &str, text: &str) -> Vec<PathBuf> {
    let code: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
    let root = Path::new(file.split_once("/src/").unwrap().0).join("src");
    let mut imports = Vec::new();
    for statement in code.join("\n").split(';') {
        let names = statement.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
        for name in names.filter(|it| it.starts_with("crate::") || it.starts_with("super::")) {
            let mut path = module_of(file);
            for part in name.split("::") {
                match part {
                    "crate" => path = root.clone(),
                    "super" => _ = path.pop(),
                    _ => path.push(part),
                }
            }
            if let Some((_, list)) = statement.split_once(&format!("{name}{{"))
                && name.ends_with("::")
            {
                imports.extend(words(list).map(|item| path.join(item)));
            }
            imports.push(path);
        }
    }
    imports
}

/// A module's use of those that hold it does not count.
#[test]
fn no_files_import_each_other_in_a_cycle() {
    let files: Vec<_> = sources("*/src/*.rs").collect();
    let modules: BTreeSet<_> = files.iter().map(|(file, _)| module_of(file)).collect();
    let mut uses = BTreeSet::new();
    for (file, text) in &files {
        let user = module_of(file);
        for import in imports(file, text) {
            let used = import.ancestors().find_map(|module| modules.get(module));
            let used = used.filter(|used| !user.starts_with(used));
            uses.extend(used.map(|used| (user.clone(), used.clone())));
        }
    }
    assert!(uses.contains(&("emu/src/qemu".into(), "emu/src/monitor".into())));
    // Each use in a cycle follows one use and leads to another. The rest are peeled away.
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = uses.iter().cloned().unzip();
        let count = uses.len();
        uses.retain(|(from, to)| used.contains(from) && users.contains(to));
        if uses.len() == count {
            break;
        }
    }
    let cycles: Vec<_> = uses.iter().map(|(from, to)| format!("{from:?} uses {to:?}")).collect();
    assert!(cycles.is_empty(), "{}", cycles.join("\n"));
}

#[test]
fn the_core_needs_no_operating_system_and_no_unsafe_code() {
    for (path, text) in files("kernel/*src/lib.rs") {
        for attribute in ["#![no_std]", "#![forbid(unsafe_code)]"] {
            assert!(text.lines().any(|line| line == attribute), "{path} lacks {attribute}");
        }
    }
}

#[test]
fn the_manual_lists_every_message_id_and_no_other() {
    fn ids(text: &str) -> Vec<String> {
        words(text).filter(|word| MessageId::parse(word).is_some()).map(String::from).collect()
    }
    let said: BTreeSet<_> = sources("*.rs").flat_map(|(_, text)| ids(&text)).collect();
    let pages = files("docs/*.md");
    let lines = || pages.iter().flat_map(|(_, text)| text.lines());
    let listed: BTreeSet<_> = lines().filter(|line| line.starts_with('|')).flat_map(ids).collect();
    let named: BTreeSet<_> = lines().flat_map(ids).collect();
    assert!(said.contains("HBAR0100I"));
    assert_eq!(Vec::from_iter(said.difference(&listed)), [""; 0], "no table has these");
    assert_eq!(Vec::from_iter(named.difference(&said)), [""; 0], "nothing says these");
}

/// The name by which a link reaches a heading, as GitHub makes it.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut broken = Vec::new();
    for (path, text) in files("*.md") {
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let page = Path::new(ROOT).join(&path);
            let target = if file.is_empty() { page } else { page.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted)
            };
            if !(target.exists() && (wanted.is_empty() || has_heading())) {
                broken.push(format!("{path}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
