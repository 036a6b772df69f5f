//! One file from a URL: resumed, verified, and in its place only when whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::Digest;
use ureq::http::Method;

use super::files::{at, create_parent, is_hash};
use super::http::{self, Client, Response};
use super::{Precheck, Progress, address, choose, local};
use crate::error::{Error, ErrorKind, Result};

/// A download fails after this many tries in a row with no new bytes.
const MAX_STALLS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const BUFFER_BYTES: usize = 256 << 10;
/// The limit of the largest kind, `tokenizer.json`.
const MAX_JSON_MIB: u64 = 256;

/// In lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sha256(String),
    GitBlob(String),
}

impl Checksum {
    /// The hub's ETag is the SHA-256 of a large file and git's id of a small one.
    pub fn from_etag(etag: &str) -> Option<Self> {
        let hash = etag
            .trim_start_matches("W/")
            .trim_matches('"')
            .to_lowercase();
        if is_hash(&hash, 64) {
            return Some(Self::Sha256(hash));
        }
        is_hash(&hash, 40).then_some(Self::GitBlob(hash))
    }

    pub fn hex(&self) -> &str {
        let (Self::Sha256(hash) | Self::GitBlob(hash)) = self;
        hash
    }

    /// The checksum of this kind that the file has.
    fn measure(&self, path: &Path) -> io::Result<String> {
        let file = File::open(path)?;
        match self {
            Self::Sha256(_) => hash::<sha2::Sha256>(file),
            Self::GitBlob(_) => {
                let header = format!("blob {}\0", file.metadata()?.len());
                hash::<sha1::Sha1>(header.as_bytes().chain(file))
            }
        }
    }
}

fn hash<Hasher: Digest>(mut reader: impl Read) -> io::Result<String> {
    let mut hasher = Hasher::new();
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// A file name that stands for a URL.
pub fn key(url: &str) -> String {
    hex::encode(&sha2::Sha256::digest(url)[..16])
}

/// Held while a file is written, so that a second process waits and then finds it done.
pub fn lock(path: &Path) -> Result<File> {
    create_parent(path)?;
    let lock = File::options().create(true).append(true).open(path);
    (lock.and_then(|lock| lock.lock().map(|()| lock))).map_err(at(path))
}

pub struct Download<'a> {
    pub url: &'a str,
    /// What progress and errors call the file.
    pub name: &'a str,
    pub checksum: Option<&'a Checksum>,
    /// As the hub announced it, where there is no checksum.
    pub size: Option<u64>,
    pub precheck: Precheck,
    pub target: &'a Path,
}

/// Whether a body arrived whole.
enum Received {
    Whole,
    CutOff(Error),
}

impl Download<'_> {
    /// The caller holds the target's `lock`.
    pub fn run(&self, client: &Client) -> Result<()> {
        if self.target.is_file() {
            return Ok(());
        }
        let resumed = self.bytes_held() > 0;
        match self.receive_and_verify(client) {
            // The fault may have been in the bytes that an earlier run left.
            Err(error) if resumed && error.kind == ErrorKind::ValidationFailed => {
                self.receive_and_verify(client)?
            }
            outcome => outcome?,
        }
        fs::rename(self.partial(), self.target).map_err(at(self.target))?;
        fs::remove_file(self.beside(".version")).ok();
        Ok(())
    }

    fn partial(&self) -> PathBuf {
        self.beside(".incomplete")
    }

    fn beside(&self, ending: &str) -> PathBuf {
        let mut name = self.target.as_os_str().to_owned();
        name.push(ending);
        name.into()
    }

    fn bytes_held(&self) -> u64 {
        fs::metadata(self.partial()).map_or(0, |metadata| metadata.len())
    }

    fn discard(&self) {
        fs::remove_file(self.partial()).ok();
        fs::remove_file(self.beside(".version")).ok();
    }

    fn receive_and_verify(&self, client: &Client) -> Result<()> {
        let (mut furthest, mut stalls) = (self.bytes_held(), 0);
        while let Received::CutOff(error) = self.receive(client)? {
            let held = self.bytes_held();
            stalls = if held > furthest { 0 } else { stalls + 1 };
            furthest = furthest.max(held);
            if stalls == MAX_STALLS {
                return Err(error);
            }
            std::thread::sleep(RETRY_PAUSE * stalls);
        }
        let verdict = match self.checksum {
            Some(expected) => self.verify_checksum(expected),
            None => self.verify_kind(),
        };
        verdict.inspect_err(|_| self.discard())
    }

    fn verify_checksum(&self, expected: &Checksum) -> Result<()> {
        let partial = self.partial();
        let found = expected.measure(&partial).map_err(at(&partial))?;
        if found != expected.hex() {
            return Err(self.mismatch(format!("checksum {found}, expected {}", expected.hex())));
        }
        Ok(())
    }

    fn mismatch(&self, fault: String) -> Error {
        ErrorKind::ValidationFailed.because(format!(
            "{} arrived with {fault}; it was discarded, so try again",
            self.name
        ))
    }

    /// Proxies and login portals answer any request with a page of their own.
    fn verify_kind(&self) -> Result<()> {
        let partial = self.partial();
        let expected = if choose::is_weights(self.name) {
            local::container(&partial)?.map_or(Some("GGUF or safetensors"), |_| None)
        } else if self.name.ends_with(".json") {
            super::check_size(&partial, MAX_JSON_MIB)?;
            let bytes = fs::read(&partial).map_err(at(&partial))?;
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let is_object = text.trim_start().starts_with('{') && text.trim_end().ends_with('}');
            (!is_object).then_some("a JSON object")
        } else {
            let text = super::read_text(&partial)?.trim_start().to_lowercase();
            let is_page = text.starts_with("<!doctype") || text.starts_with("<html");
            is_page.then_some("a chat template")
        };
        expected.map_or(Ok(()), |expected| {
            Err(ErrorKind::InvalidFormat.because(format!(
                "what {} gave is not {expected}, and was discarded; if it is a web page, use the \
                 link that downloads the file, or sign in to the network",
                address::shown(self.url)
            )))
        })
    }

    /// Whether enough of the file is there for the precheck.
    fn precheck(&self) -> Result<bool> {
        (self.precheck.header)(&self.partial()).map_err(|error| {
            self.discard();
            error.kind.because(format!("{}: {error}", self.name))
        })
    }

    /// Asks for the rest of the file. Without a checksum, the server must vouch that the file is
    /// still the one whose start we hold.
    fn request_rest(&self, client: &Client) -> Result<(Response, u64)> {
        let held = self.bytes_held();
        let version = fs::read_to_string(self.beside(".version"))
            .ok()
            .filter(|version| !version.is_empty());
        if held > 0 && (self.checksum.is_some() || version.is_some()) {
            let mut headers = vec![("range", format!("bytes={held}-"))];
            headers.extend(version.clone().map(|version| ("if-range", version)));
            let response = client.get(self.url, &headers)?;
            let continues = http::header(&response, "content-range")
                .is_some_and(|range| range.starts_with(&format!("bytes {held}-")))
                && version.is_none_or(|version| version == version_of(&response));
            match response.status().as_u16() {
                206 if continues => return Ok((response, held)),
                206 | 416 => {}
                _ => return Ok((response, 0)),
            }
        }
        Ok((client.get(self.url, &[])?, 0))
    }

    /// The size of the whole file, for a response that starts at byte `start`.
    fn size(&self, client: &Client, response: &Response, start: u64) -> Result<Option<u64>> {
        let whole = http::header(response, "content-range")
            .and_then(|range| range.rsplit_once('/')?.1.parse().ok());
        let sent = whole.or_else(|| response.body().content_length()?.checked_add(start));
        match (sent, self.size) {
            (Some(sent), Some(size)) if sent != size => Err(self.wrong_size(sent, size)),
            // Nothing else would tell a body that ends from one that is cut off.
            (None, None) if self.checksum.is_none() => {
                let head = client.follow(Method::HEAD, self.url, &[], |_| true).ok();
                Ok(head.as_ref().and_then(http::announced_size))
            }
            _ => Ok(sent.or(self.size)),
        }
    }

    fn wrong_size(&self, found: u64, expected: u64) -> Error {
        self.discard();
        self.mismatch(format!("{found} bytes, expected {expected}"))
    }

    fn receive(&self, client: &Client) -> Result<Received> {
        let (response, mut bytes) = self.request_rest(client)?;
        let response = http::accepted(self.url, response)?;
        if bytes == 0 && response.status() != 200 {
            let cause = format!("HTTP {}", response.status());
            return Err(http::failure(self.url, cause));
        }
        let total = self.size(client, &response, bytes)?;
        let partial = self.partial();
        create_parent(&partial)?;
        let mut file = File::options()
            .create(true)
            .write(true)
            .append(bytes > 0)
            .truncate(bytes == 0)
            .open(&partial)
            .map_err(at(&partial))?;
        if self.checksum.is_none() {
            fs::write(self.beside(".version"), version_of(&response)).map_err(at(&partial))?;
        }
        let mut reader = response.into_body().into_reader();
        let mut buffer = vec![0; BUFFER_BYTES];
        // A precheck parses the header from its start, so it runs only when the size has doubled.
        let mut next_precheck = choose::is_weights(self.name).then_some(0);
        loop {
            client.report(Progress::Download {
                file: self.name,
                bytes,
                total,
            });
            let count = match reader.read(&mut buffer) {
                Ok(count) => count,
                Err(error) => return Ok(self.cut_off(bytes, error)),
            };
            file.write_all(&buffer[..count]).map_err(at(&partial))?;
            bytes += count as u64;
            if next_precheck.is_some_and(|next| bytes >= next || count == 0) {
                next_precheck = (!self.precheck()?).then_some(2 * bytes);
            }
            if count == 0 {
                break;
            }
        }
        match total {
            Some(total) if bytes < total => {
                Ok(self.cut_off(bytes, io::ErrorKind::UnexpectedEof.into()))
            }
            Some(total) if bytes > total => Err(self.wrong_size(bytes, total)),
            _ => (file.sync_all().map(|()| Received::Whole)).map_err(at(&partial)),
        }
    }

    fn cut_off(&self, bytes: u64, cause: io::Error) -> Received {
        let cause = format!("{cause} after {bytes} bytes; run again to resume");
        Received::CutOff(http::failure(self.url, cause))
    }
}

/// What `If-Range` takes; empty if the server gives none.
fn version_of(response: &Response) -> &str {
    let strong_etag = http::header(response, "etag").filter(|etag| !etag.starts_with("W/"));
    strong_etag
        .or_else(|| http::header(response, "last-modified"))
        .unwrap_or_default()
}
