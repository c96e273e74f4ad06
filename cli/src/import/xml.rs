//! Reads an XML file, and those that it includes, into nodes.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use highbar_kernel::text;

use super::node::Node;
use crate::small_file::read_file;

const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";
/// Its attributes, such as `schemaLocation`, are for validators.
const SCHEMA_INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
/// In order of preference.
const KEYS: [&str; 9] =
    ["name", "key", "match", "physicalName", "queue", "topic", "type", "id", "class"];
const DEPTH_MAX: usize = 64;
const FILES_MAX: usize = 1000;
const BYTES_MAX: usize = 32 << 20;

struct Reader {
    variables: BTreeMap<String, String>,
    /// The broker's own folder, in which it runs.
    instance: PathBuf,
    files: usize,
    bytes: usize,
}

type Element<'a> = roxmltree::Node<'a, 'a>;

struct Source {
    path: PathBuf,
    name: String,
    line_starts: Vec<usize>,
}

pub fn read(path: &Path, definitions: &[(String, String)]) -> Result<Node> {
    // What the brokers' own scripts define, for a file that is still in its etc or conf folder.
    let whole = path.canonicalize().or_else(|_| path::absolute(path)).unwrap_or_default();
    let folder = whole.parent().unwrap_or(&whole);
    let instance = folder.parent().unwrap_or(folder).to_owned();
    let usual = [
        ("artemis.instance", &*instance),
        ("artemis.instance.etc", folder),
        ("activemq.base", &instance),
        ("activemq.conf", folder),
        ("activemq.data", &instance.join("data")),
    ];
    let usual = usual.map(|(name, path)| (name.to_owned(), path.to_string_lossy().into_owned()));
    let variables = usual.into_iter().chain(definitions.iter().cloned()).collect();
    Reader { variables, instance, files: 0, bytes: 0 }.file(path, 0)
}

impl Reader {
    fn text(&mut self, path: &Path) -> Result<String> {
        let bytes = read_file("XML", path)?;
        (self.files, self.bytes) = (self.files + 1, self.bytes + bytes.len());
        ensure!(
            self.files <= FILES_MAX && self.bytes <= BYTES_MAX,
            "more than {FILES_MAX} files or {BYTES_MAX} bytes are included, at {path:?}"
        );
        text::decode(&bytes).with_context(|| format!("cannot read {path:?}"))
    }

    fn file(&mut self, path: &Path, depth: usize) -> Result<Node> {
        let text = self.text(path)?;
        // It refuses a DTD, whose entities could expand without limit.
        let document = roxmltree::Document::parse(&text)
            .with_context(|| format!("cannot read {path:?} as XML"))?;
        let source = Source {
            path: path.into(),
            name: path.file_name().unwrap_or_default().to_string_lossy().escape_debug().collect(),
            line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect(),
        };
        self.element(&source, document.root_element(), depth)
    }

    fn element(&mut self, source: &Source, element: Element<'_>, depth: usize) -> Result<Node> {
        let (mut children, mut text) = (Vec::new(), String::new());
        for attribute in element.attributes().filter(|it| it.namespace() != Some(SCHEMA_INSTANCE)) {
            let start = attribute.range().start;
            children.push(self.node(source, start, attribute.name(), attribute.value()));
        }
        let key = KEYS.iter().find_map(|key| children.iter().position(|it| it.name == *key));
        if let Some(index) = key {
            children[index].is_key = true;
        }
        self.content(source, element, depth, &mut children, &mut text)?;
        let mut node = self.node(source, element.range().start, element.tag_name().name(), &text);
        node.children.extend(children);
        Ok(node)
    }

    fn content(
        &mut self,
        source: &Source,
        parent: Element<'_>,
        depth: usize,
        children: &mut Vec<Node>,
        text: &mut String,
    ) -> Result<()> {
        let path = &source.path;
        ensure!(depth < DEPTH_MAX, "{path:?} is nested over {DEPTH_MAX} deep, or includes itself");
        for child in parent.children() {
            if child.has_tag_name((XINCLUDE, "include")) {
                let fallback = child.children().find(|it| it.has_tag_name((XINCLUDE, "fallback")));
                match (self.included(source, child)?, fallback) {
                    (path, Some(fallback)) if !path.exists() => {
                        self.content(source, fallback, depth + 1, children, text)?;
                    }
                    (path, _) if child.attribute("parse") == Some("text") => {
                        *text += &self.text(&path)?;
                    }
                    (path, _) => children.push(self.file(&path, depth + 1)?),
                }
            } else if child.is_element() {
                children.push(self.element(source, child, depth + 1)?);
            } else if child.is_text() {
                *text += child.text().unwrap_or_default();
            }
        }
        Ok(())
    }

    fn included(&self, source: &Source, include: Element<'_>) -> Result<PathBuf> {
        let href = include.attribute("href").unwrap_or_default();
        let href = self.node(source, include.range().start, "href", href);
        let text = href.text()?;
        let name = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
        if name.is_empty() || name.contains("://") || include.has_attribute("xpointer") {
            bail!("{}: only a whole file on this machine can be included", href.place());
        }
        let name = percent_encoding::percent_decode_str(name).decode_utf8_lossy();
        let (beside, in_instance) =
            (source.path.with_file_name(&*name), self.instance.join(&*name));
        Ok(if !beside.exists() && in_instance.exists() { in_instance } else { beside })
    }

    fn node(&self, source: &Source, start: usize, name: &str, written: &str) -> Node {
        let line = source.line_starts.partition_point(|line_start| *line_start <= start) + 1;
        let leaf = |name: &str, written: &str| {
            let (value, undefined) = self.substitute(written);
            let written = (value != written).then(|| written.into());
            let (name, file) = (name.into(), source.name.clone());
            Node { name, file, line, value, written, undefined, ..Node::default() }
        };
        // A listener's parameters are settings like any others.
        let written = written.trim();
        let Some((url, query)) = written.split_once('?').filter(|_| is_listener(name)) else {
            return leaf(name, written);
        };
        let parameters = query.split([';', '&']).map(str::trim).filter(|it| !it.is_empty());
        let parameters = parameters.map(|it| it.split_once('=').unwrap_or((it, "")));
        Node { children: parameters.map(|(name, it)| leaf(name, it)).collect(), ..leaf(name, url) }
    }

    /// Replaces each `${name}` and `${name:default}`. Also returns the first that has no value.
    fn substitute(&self, mut rest: &str) -> (String, Option<String>) {
        let (mut value, mut undefined) = (String::new(), None);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((inside, after)) = after.split_once('}')
        {
            let (name, default) = match inside.split_once(':') {
                Some((name, default)) => (name.trim(), Some(default.trim())),
                None => (inside.trim(), None),
            };
            value += before;
            match self.variables.get(name).map(String::as_str).or(default) {
                Some(text) => value += text,
                None => {
                    value += &format!("${{{inside}}}");
                    undefined.get_or_insert_with(|| name.to_owned());
                }
            }
            rest = after;
        }
        (value + rest, undefined)
    }
}

fn is_listener(name: &str) -> bool {
    name == "acceptor" || name == "uri"
}
