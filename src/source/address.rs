//! URLs as text: joined, escaped, and shown without their secrets.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

use crate::error::{ErrorKind, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub fn parse(url: &str) -> Result<Uri> {
    let address = url.parse::<Uri>().ok();
    address
        .filter(|address| matches!(address.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| {
            ErrorKind::InvalidFormat.because(format!("{} is not a valid http(s) URL", shown(url)))
        })
}

pub fn join(base: &Uri, location: &str) -> String {
    let scheme = base.scheme_str().unwrap_or_default();
    let authority = base.authority().map_or("", |authority| authority.as_str());
    if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{authority}{location}")
    } else if without_query(location).contains("://") {
        location.into()
    } else {
        let (folder, _) = base.path().rsplit_once('/').unwrap_or_default();
        format!("{scheme}://{authority}{folder}/{location}")
    }
}

/// For messages. The query may hold a signature.
pub fn shown(url: &str) -> String {
    without_query(&without_credentials(url)).into()
}

pub fn without_query(url: &str) -> &str {
    url.split(['?', '#']).next().unwrap_or(url)
}

/// Without `user:password@`.
pub fn without_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + 3));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit(['@', ']']).next().unwrap_or(authority);
    // What looks like a bad port is the start of a password with `/`, `?` or `#` unescaped.
    let is_whole = (host.split_once(':')).is_none_or(|(_, port)| port.parse::<u16>().is_ok());
    let end = if is_whole { authority } else { rest }.rfind('@');
    format!("{scheme}{}", &rest[end.map_or(0, |end| end + 1)..])
}

pub fn escape_segment(segment: &str) -> String {
    utf8_percent_encode(segment, RESERVED).to_string()
}

pub fn escape_path(path: &str) -> String {
    Vec::from_iter(path.split('/').map(escape_segment)).join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_is_shown_however_it_is_written() {
        for (url, expected) in [
            ("https://me:secret@host:8/a?secret", "https://host:8/a"),
            ("https://secret@host/a@b", "https://host/a@b"),
            ("https://me:s@cret@[::1]/a@b", "https://[::1]/a@b"),
            ("https://me:se/c#r?et@host/a", "https://host/a"),
            ("me:secret@host", "host"),
        ] {
            assert_eq!(shown(url), expected);
        }
    }
}
