//! One file from a URL: resumed, verified, and in its place only when whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::Digest;

use super::Progress;
use super::files::{at, create_parent, is_hash};
use super::http::{self, Client, Response};
use crate::error::{ErrorKind, Result};

/// Tries in a row that may bring no new bytes.
const MAX_STALLS: u32 = 3;
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const BUFFER_BYTES: usize = 256 << 10;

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

pub struct Download<'a> {
    pub url: &'a str,
    /// What progress and errors call the file.
    pub name: &'a str,
    pub checksum: Option<&'a Checksum>,
    pub target: &'a Path,
    /// Held while the file is written, so that a second process waits and then finds it done.
    pub lock: &'a Path,
}

impl Download<'_> {
    pub fn run(&self, client: &Client, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        create_parent(self.lock)?;
        let lock = File::options()
            .create(true)
            .append(true)
            .open(self.lock)
            .map_err(at(self.lock))?;
        lock.lock().map_err(at(self.lock))?;
        if self.target.is_file() {
            return Ok(());
        }
        let partial = self.beside(".incomplete");
        let resumed = self.bytes_held() > 0;
        match self.receive_and_verify(client, progress) {
            // The fault may have been in the bytes that an earlier run left.
            Err(error) if resumed && error.kind == ErrorKind::ValidationFailed => {
                self.receive_and_verify(client, progress)?
            }
            outcome => outcome?,
        }
        fs::rename(&partial, self.target).map_err(at(self.target))?;
        fs::remove_file(self.beside(".version")).ok();
        Ok(())
    }

    fn beside(&self, ending: &str) -> PathBuf {
        let mut name = self.target.as_os_str().to_owned();
        name.push(ending);
        name.into()
    }

    fn bytes_held(&self) -> u64 {
        fs::metadata(self.beside(".incomplete")).map_or(0, |metadata| metadata.len())
    }

    fn receive_and_verify(
        &self,
        client: &Client,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<()> {
        let (mut furthest, mut stalls) = (self.bytes_held(), 0);
        while let Err(error) = self.receive(client, progress) {
            stalls = if self.bytes_held() > furthest {
                0
            } else {
                stalls + 1
            };
            furthest = furthest.max(self.bytes_held());
            if error.kind != ErrorKind::NetworkError || stalls == MAX_STALLS {
                return Err(error);
            }
            std::thread::sleep(RETRY_PAUSE * stalls);
        }
        let Some(expected) = self.checksum else {
            return Ok(());
        };
        let partial = self.beside(".incomplete");
        let found = expected.measure(&partial).map_err(at(&partial))?;
        if found != expected.hex() {
            fs::remove_file(&partial).map_err(at(&partial))?;
            return Err(ErrorKind::ValidationFailed.because(format!(
                "{} arrived with checksum {found}, expected {}; it was discarded, so try again",
                self.name,
                expected.hex()
            )));
        }
        Ok(())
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

    fn receive(&self, client: &Client, progress: &mut dyn FnMut(Progress)) -> Result<()> {
        let (response, mut bytes) = self.request_rest(client)?;
        let response = http::accepted(self.url, response)?;
        if bytes == 0 && response.status() != 200 {
            return Err(http::failure(
                self.url,
                format!("HTTP {}", response.status()),
            ));
        }
        let whole_size = http::header(&response, "content-range")
            .and_then(|range| range.rsplit_once('/')?.1.parse().ok());
        let total = whole_size.or_else(|| response.body().content_length()?.checked_add(bytes));
        let partial = self.beside(".incomplete");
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
        loop {
            progress(Progress {
                file: self.name,
                bytes,
                total,
            });
            let count = reader
                .read(&mut buffer)
                .map_err(|error| self.cut_off(bytes, error))?;
            if count == 0 {
                break;
            }
            file.write_all(&buffer[..count]).map_err(at(&partial))?;
            bytes += count as u64;
        }
        if total.is_some_and(|total| bytes < total) {
            return Err(self.cut_off(bytes, io::ErrorKind::UnexpectedEof.into()));
        }
        file.sync_all().map_err(at(&partial))
    }

    fn cut_off(&self, bytes: u64, cause: io::Error) -> crate::error::Error {
        http::failure(
            self.url,
            format!("{cause} after {bytes} bytes; run again to resume"),
        )
    }
}

/// What `If-Range` takes; empty if the server gives none.
fn version_of(response: &Response) -> &str {
    let strong_etag = http::header(response, "etag").filter(|etag| !etag.starts_with("W/"));
    strong_etag
        .or_else(|| http::header(response, "last-modified"))
        .unwrap_or_default()
}
