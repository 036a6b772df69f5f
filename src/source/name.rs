//! The forms of MODEL.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use super::address::{without_credentials, without_query};
use super::files::stays_inside;
use crate::error::{ErrorKind, Result};

const FILE_ENDINGS: [&str; 5] = [".gguf", ".safetensors", ".json", ".apr", ".bin"];

#[derive(Debug, PartialEq, Eq)]
pub enum Name {
    Path(PathBuf),
    Hub(HubName),
    Url(String),
    Ollama(String),
}

#[derive(Debug, PartialEq, Eq)]
pub struct HubName {
    /// `org/repo`.
    pub repository: String,
    pub revision: String,
    /// A file or folder of the repository.
    pub path: Option<String>,
    pub quant: Option<String>,
}

impl Name {
    pub fn parse(model: &str, endpoint: &str) -> Result<Self> {
        if let Some(rest) = model.strip_prefix("hf://") {
            return HubName::with_path(rest).map(Self::Hub).ok_or_else(|| {
                ErrorKind::InvalidFormat.because(format!(
                    "{model} is no hub name; expected hf://org/repo[@REVISION][/file] or org/repo[@REVISION][:QUANT]"
                ))
            });
        }
        if let Some(rest) = model.strip_prefix("ollama://") {
            return Ok(Self::Ollama(rest.into()));
        }
        if is_url(model) {
            let on_hub = model.strip_prefix(endpoint).and_then(HubName::from_page);
            return Ok(on_hub.map_or_else(|| Self::Url(model.into()), Self::Hub));
        }
        if let Some((scheme, _)) = model.split_once("://") {
            return Err(ErrorKind::InvalidFormat.because(format!(
                "cannot read a model from {scheme}://; expected a path, org/repo, hf://, http(s):// or ollama://"
            )));
        }
        match HubName::short(model) {
            Some(name) if !looks_local(model) => Ok(Self::Hub(name)),
            _ => Ok(Self::Path(model.into())),
        }
    }
}

fn is_url(model: &str) -> bool {
    model.starts_with("http://") || model.starts_with("https://")
}

/// MODEL for reports and messages: as it was given, less a URL's user and password.
pub fn shown_name(model: &str) -> String {
    if is_url(model) {
        without_credentials(model)
    } else {
        model.into()
    }
}

pub fn names_a_file(path: &str) -> bool {
    let lower = path.to_lowercase();
    FILE_ENDINGS.iter().any(|ending| lower.ends_with(ending))
}

/// A mistyped path must not become a request to the hub.
fn looks_local(model: &str) -> bool {
    let (first, _) = split(model, '/');
    names_a_file(model) || Path::new(first).is_dir()
}

impl HubName {
    /// `org/repo[@REVISION][:QUANT]`
    fn short(text: &str) -> Option<Self> {
        let (text, quant) = split(text, ':');
        let (repository, revision) = split(text, '@');
        let revision = revision.unwrap_or("main");
        let (organization, name) = repository.split_once('/')?;
        let valid = is_word(organization)
            && is_word(name)
            && stays_inside(revision)
            && quant.is_none_or(is_word);
        valid.then(|| Self {
            repository: repository.into(),
            revision: revision.into(),
            path: None,
            quant: quant.map(Into::into),
        })
    }

    /// `org/repo[@REVISION][:QUANT][/path]`
    fn with_path(text: &str) -> Option<Self> {
        let text = text.trim_end_matches('/');
        let Some((slash, _)) = text.match_indices('/').nth(1) else {
            return Self::short(text);
        };
        Self::short(&text[..slash])?.at(&text[slash + 1..])
    }

    /// `/org/repo[/{resolve,blob,tree}/REVISION[/path]]`, as copied from a browser.
    fn from_page(text: &str) -> Option<Self> {
        let text = without_query(text.strip_prefix('/')?).trim_end_matches('/');
        let parts: Vec<_> = text
            .splitn(5, '/')
            .map(|part| percent_decode_str(part).decode_utf8_lossy())
            .collect();
        match &parts[..] {
            [organization, name] => Self::short(&format!("{organization}/{name}")),
            [organization, name, view, revision, path @ ..]
                if matches!(&**view, "resolve" | "blob" | "tree") =>
            {
                let name = Self::short(&format!("{organization}/{name}@{revision}"))?;
                match path {
                    [path] => name.at(path),
                    _ => Some(name),
                }
            }
            _ => None,
        }
    }

    /// The path as a folder (empty, or ending in a slash) and the file in it, if it names one.
    pub fn folder_and_file(&self) -> (String, Option<&str>) {
        match self.path.as_deref() {
            None => (String::new(), None),
            Some(path) if names_a_file(path) => {
                let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
                (folder.into(), Some(file))
            }
            Some(path) => (format!("{path}/"), None),
        }
    }

    fn at(self, path: &str) -> Option<Self> {
        (stays_inside(path) && self.quant.is_none()).then(|| Self {
            path: Some(path.into()),
            ..self
        })
    }
}

impl fmt::Display for HubName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.repository)?;
        let revision = Some(&self.revision).filter(|revision| *revision != "main");
        [
            ('@', revision),
            (':', self.quant.as_ref()),
            ('/', self.path.as_ref()),
        ]
        .into_iter()
        .filter_map(|(mark, part)| Some((mark, part?)))
        .try_for_each(|(mark, part)| write!(formatter, "{mark}{part}"))
    }
}

pub fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The hub's rule for names. It forbids `--`, which joins them in the cache.
fn is_word(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !text.contains("--")
        && !text.contains("..")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(model: &str) -> Result<Name> {
        Name::parse(model, "https://huggingface.co")
    }

    #[test]
    fn hub_names_are_read_in_every_form() {
        for (model, expected) in [
            ("org/repo-1.5B", "org/repo-1.5B"),
            ("org/repo@refs/pr/1:Q8_0", "org/repo@refs/pr/1:Q8_0"),
            ("hf://org/repo:q4_k_m", "org/repo:q4_k_m"),
            ("hf://org/repo@v2/sub/a.gguf", "org/repo@v2/sub/a.gguf"),
            ("https://huggingface.co/org/repo/", "org/repo"),
            (
                "https://huggingface.co/org/repo/blob/main/a%20b.gguf?download=true",
                "org/repo/a b.gguf",
            ),
        ] {
            let Ok(Name::Hub(name)) = parse(model) else {
                panic!("{model}")
            };
            assert_eq!(name.to_string(), expected);
        }
    }

    #[test]
    fn mistyped_paths_stay_paths() {
        for model in [
            "dir/m.gguf",
            "../m",
            "./org/repo",
            "/a/b",
            "a/b/c",
            "model",
            "src/missing",
        ] {
            assert_eq!(parse(model), Ok(Name::Path(model.into())));
        }
    }

    #[test]
    fn a_host_that_only_starts_like_the_hub_is_another_host() {
        let address = "https://huggingface.co.example/org/repo";
        assert_eq!(parse(address), Ok(Name::Url(address.into())));
    }

    #[test]
    fn malformed_hub_names_are_refused() {
        for model in [
            "hf://org",
            "hf://../x",
            "hf://a/b/../c",
            "hf://a/b@../c",
            "hf://a/b:Q8_0/c.gguf",
            "s3://a/b",
        ] {
            let error = parse(model).unwrap_err();
            assert_eq!(error.kind, ErrorKind::InvalidFormat, "{model}");
        }
    }
}
